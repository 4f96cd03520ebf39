"""The supervisor's own counts, and those of instances that have ended."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from mms.ipc import metric_files
from mms.ipc.metric_files import Series

Table = dict[Series, list[float]]

_MAX_HANDLER_SERIES = 20_000  # Each new instance may bring new labels.


def add(table: Table, series: Series, values: Iterable[float]) -> None:
    before = table.get(series)
    table[series] = [a + b for a, b in zip(before, values, strict=True)] if before else list(values)


def of_instance(folder: Path, model: str, instance_id: int) -> Iterator[tuple[Series, list[float]]]:
    for series, values in metric_files.read(folder):
        worker = (("worker", str(instance_id)),) if series.kind == "gauge" else ()  # Gauges do not add up.
        yield (
            Series(series.kind, series.name, (("model", model), *worker, *series.labels), series.bounds),
            values,
        )


class Totals:
    def __init__(self) -> None:
        self.table: Table = {}

    def count(self, name: str, model: str, amount: int = 1, **labels: str) -> None:
        add(self.table, Series("counter", name, (("model", model), *labels.items())), [amount])

    def keep(self, folder: Path, model: str, instance_id: int) -> None:
        for series, values in of_instance(folder, model, instance_id):
            fits = len(self.table) < _MAX_HANDLER_SERIES or not series.name.startswith("mms_handler_")
            if series.kind != "gauge" and (fits or series in self.table):
                add(self.table, series, values)
