"""Models as the management routes show them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

from mms.core.logs import redact
from mms.frontend.fields import take
from mms.ipc.state import InstanceRecord, ModelRecord, ModelStatus
from mms.settings import parsers
from mms.system import nvml, usage

T = TypeVar("T")


def page(
    entries: Sequence[T], fields: dict[str, Any], default_limit: int
) -> tuple[Sequence[T], dict[str, str]]:
    """The entries that `limit` and `next_page_token` ask for, and the key that leads to the rest."""
    start = take(fields, "next_page_token", parsers.integer(0), 0)
    end = start + take(fields, "limit", parsers.integer(1), default_limit)
    return entries[start:end], {"nextPageToken": str(end)} if end < len(entries) else {}


def statuses(entries: Sequence[tuple[str, ModelRecord]]) -> dict[str, Any]:
    """What TF Serving would say of each name. The versions of a model are fixed, so no instance is asked."""
    result: dict[str, Any] = {}
    for name, model in entries:
        failed = model.status == ModelStatus.FAILED
        serves = model.ready or (model.status == ModelStatus.READY and not model.settings.min_worker)
        state = "END" if failed else "AVAILABLE" if serves else "LOADING"
        status = {"error_code": "UNKNOWN" if failed else "OK", "error_message": model.error or ""}
        inner = None if "/" in model.key else model.servables.get(name)
        versions = reversed(inner) if inner else [model.version or 1]
        rows = result.setdefault(name, {"model_version_status": []})["model_version_status"]
        rows[:0] = [{"version": str(each), "state": state, "status": status} for each in versions]
    return result


def health(model: ModelRecord) -> dict[str, str]:
    if model.status != ModelStatus.READY:
        return {"status": model.status, **({"error": model.error} if model.error else {})}
    return {"status": "Healthy" if len(model.ready) >= model.settings.min_worker else "Unhealthy"}


def summary(model: ModelRecord, name: str, with_status: bool) -> dict[str, Any]:
    version = {"modelVersion": model.version} if model.version else {}
    status = {"status": model.status} if with_status else {}
    return {"modelName": name, "modelUrl": redact(model.url), **version, **status}


def describe(model: ModelRecord, name: str, versions: list[ModelRecord]) -> dict[str, Any]:
    """`model` is the version that answers by default, among the `versions` that were asked about."""
    settings, summaries = model.settings, [summary(each, name, with_status=True) for each in versions]
    return {
        "model": statuses([(name, each) for each in versions])[name],
        **summary(model, name, with_status=True),
        **({"error": error} if (error := model.error or model.reload_error) else {}),
        **({"versions": summaries} if len(versions) > 1 else {}),
        "lastError": model.error or model.reload_error or model.last_error,
        "notes": [redact(each) for each in model.notes],
        "engine": model.runtime,
        "runtime": "python",
        "minWorkers": settings.min_worker,
        "maxWorkers": settings.max_worker or max(settings.min_worker, 1),
        "batchSize": settings.batch_size,
        "maxBatchDelay": settings.max_batch_delay,
        "workers": [_worker(each) for each in model.instances],
    }


def _worker(instance: InstanceRecord) -> dict[str, Any]:
    pid = instance.pid
    return {
        "id": str(instance.id),
        "pid": pid,
        "status": instance.state,
        "startTime": datetime.fromtimestamp(instance.started, UTC).isoformat(timespec="milliseconds"),
        "startMode": instance.start_mode,
        "start": instance.start,
        "restPort": instance.rest_port,
        "grpcPort": instance.grpc_port,
        "gpu": instance.gpu,
        "gpuMemoryUsage": nvml.memory_of(usage.family(pid)) if pid and instance.gpu is not None else None,
        "memoryUsage": usage.memory_bytes(pid, "pss") if pid else 0,
    }
