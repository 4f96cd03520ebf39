"""Senders and instances count by version. This turns their series into those that users see."""

from collections.abc import Container, Iterable

from mms.core.versions import UNVERSIONED
from mms.ipc.metric_files import Series
from mms.supervisor.telemetry import totals

Rows = Iterable[tuple[Series, list[float]]]

_REQUESTS, _COPIES, _DIFFERENCE = "mms_request_seconds", "mms_shadow_seconds", "mms_shadow_largest_difference"
_TIMERS = {"mms_queue_seconds": "queue", "mms_compute_seconds": "compute"}


def exported(instances: Rows, senders: Rows, loaded: Container[str]) -> totals.Table:
    table: totals.Table = {}
    for series, values in instances:
        totals.add(table, _only(series, series.name, "model") if series.name in _TIMERS else series, values)
    for series, values in senders:
        labels, count = dict(series.labels), [sum(values[:-1])]
        if series.name == _DIFFERENCE:
            table[series] = max(values, table.get(series, values))
        elif series.name == _COPIES:
            totals.add(table, Series("counter", "mms_shadow_requests_total", series.labels), count)
            if labels["result"] != "dropped":
                totals.add(table, _only(series, _COPIES, "model", "version"), values)
        else:
            totals.add(table, Series("counter", "mms_requests_total", series.labels[:2]), count)
            if "version" in labels:
                totals.add(table, Series("counter", "mms_version_requests_total", series.labels), count)
            if labels["model"] in loaded:
                totals.add(table, _only(series, _REQUESTS, "model"), values)
                if "version" in labels:
                    totals.add(
                        table, _only(series, "mms_version_request_seconds", "model", "version"), values
                    )
    return table


def summarise(
    rows: Rows, name: str | None, versioned: Container[str]
) -> dict[str, dict[str, dict[str, list[float]]]]:
    """By name, version and kind, a count and its seconds. `difference` has the largest in their place.

    For the `versioned` names, a request with no version has reached none, so it is left out.
    """
    models: dict[str, dict[str, dict[str, list[float]]]] = {}
    for series, values in rows:
        labels = dict(series.labels)
        has_reached_none = (
            series.name == _REQUESTS and "version" not in labels and labels["model"] in versioned
        )
        if name in (None, labels["model"]) and not has_reached_none and (kind := _kind(series.name, labels)):
            figures = models.setdefault(labels["model"], {}).setdefault(
                labels.get("version", UNVERSIONED), {}
            )
            count, total = figures.get(kind, (0, 0))
            is_largest = series.name == _DIFFERENCE
            figures[kind] = [
                count + sum(values[:-1]),
                max(total, *values) if is_largest else total + values[-1],
            ]
    return models


def _kind(name: str, labels: dict[str, str]) -> str | None:
    if name == _REQUESTS:
        return "failures" if int(labels["status"]) >= 400 else "successes"
    return labels["result"] if name == _COPIES else "difference" if name == _DIFFERENCE else _TIMERS.get(name)


def _only(series: Series, name: str, *keys: str) -> Series:
    return series._replace(name=name, labels=tuple(each for each in series.labels if each[0] in keys))
