"""SageMaker's variables that only mean something together with others."""

from collections.abc import Mapping
from typing import Any

from mms.settings.parsers import Parser, boolean, checked, choice, integer, number, seconds

# The platform sets these. Others, such as a default model's name, may just be copied configuration.
_MARKERS = ("SAGEMAKER_BIND_TO_PORT", "SAGEMAKER_SAFE_PORT_RANGE", "SAGEMAKER_MULTI_MODEL", "SAGEMAKER_BATCH")
_BATCHING_DEFAULTS = {
    "SAGEMAKER_TFS_MAX_BATCH_SIZE": "8",
    "SAGEMAKER_TFS_BATCH_TIMEOUT_MICROS": "1000",
    "SAGEMAKER_TFS_NUM_BATCH_THREADS": "",
    "SAGEMAKER_TFS_MAX_ENQUEUED_BATCHES": "",
}
_DEADLINE = "SAGEMAKER_NGINX_PROXY_READ_TIMEOUT_SECONDS"
_WORKER_CLASSES = choice("gevent", "sync", "gthread", "eventlet", "tornado")


def is_under_sagemaker(environment: Mapping[str, str]) -> bool:
    return any(environment.get(variable) for variable in _MARKERS)


def is_platform_managed(environment: Mapping[str, str]) -> bool:
    return bool(_read(environment, "SAGEMAKER_MULTI_MODEL", boolean))


def in_effect(environment: Mapping[str, str]) -> dict[str, str]:
    """The environment with each variable at the value that the others give it."""
    result = dict(environment)
    batching = _read(environment, "SAGEMAKER_TFS_ENABLE_BATCHING", boolean)
    for variable, default in _BATCHING_DEFAULTS.items():
        result[variable] = environment.get(variable) or default if batching else ""

    deadline = _read(environment, _DEADLINE, seconds) or _default_deadline(environment)
    worker_timeout = _read(environment, "SAGEMAKER_GUNICORN_TIMEOUT_SECONDS", integer(0, 604800)) or 0
    if worker_timeout > deadline:
        result[_DEADLINE] = str(worker_timeout)

    # Only these two classes promise a script that few calls run at a time.
    threads = _read(environment, "SAGEMAKER_GUNICORN_THREADS", integer(1, 1024)) or 1
    limited = _read(environment, "SAGEMAKER_GUNICORN_WORKER_CLASS", _WORKER_CLASSES) in ("sync", "gthread")
    result["SAGEMAKER_GUNICORN_THREADS"] = str(threads) if limited else ""
    return result


def defaults(environment: Mapping[str, str], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults that follow from the variables and from the settings chosen so far."""
    result: dict[str, Any] = {"timeout": _default_deadline(environment)}
    if (payload := chosen.get("max_payload_mb")) is not None:
        result["max_body_mb"] = float(payload or 4000)
    margin = _read(environment, "SAGEMAKER_TFS_FRACTIONAL_GPU_MEM_MARGIN", number(0, 0.99))
    count = chosen.get("min_worker", 1)
    if count > 1 and not chosen["multi_model"] and environment.get("SAGEMAKER_TFS_INSTANCE_COUNT"):
        result["gpu_memory_fraction"] = round((1 - (0.2 if margin is None else margin)) / count, 4)
    return result


def script_settings(environment: Mapping[str, str]) -> dict[str, Any]:
    """Those for a script with `model_fn`. The TensorFlow container ignores their variables."""
    values = {
        "min_worker": _read(environment, "SAGEMAKER_MODEL_SERVER_WORKERS", integer(1, 256)),
        "timeout": _read(environment, "SAGEMAKER_MODEL_SERVER_TIMEOUT", seconds),
    }
    return {key: value for key, value in values.items() if value}


def _default_deadline(environment: Mapping[str, str]) -> float:
    return 600.0 if _read(environment, "SAGEMAKER_BATCH", boolean) else 60.0


def _read(environment: Mapping[str, str], variable: str, parse: Parser[Any]) -> Any:
    return checked(parse, environment[variable], variable) if environment.get(variable) else None
