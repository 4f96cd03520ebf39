"""The command line and configuration files of a TF Serving child."""

import os
import shutil
from pathlib import Path

from mms.instance.runtimes.batch_limits import batch_threads, queued_batches
from mms.ipc.plan import InstanceSpec
from mms.settings.model import ModelSettings
from mms.system import processes

_MAX_REQUEST_ROWS = 2**24
_SPARE_THREADS = 16  # They poll, and serve callers of the instance's own ports.


def command_line(spec: InstanceSpec, batches: bool) -> list[str]:
    """Writes the files that it names into the instance's folder."""
    plan, settings = spec.plan, spec.plan.settings
    folder = spec.paths.instance(spec.id)
    config = folder / "models.config"
    config.write_text(_model_config(plan.servables, folder))
    flags: dict[str, object] = {
        "port": spec.grpc_port,
        "rest_api_port": spec.rest_port,
        "model_config_file": config,
        "max_num_load_retries": 0,  # The default delays a failure by five minutes.
        "file_system_poll_wait_seconds": 0,
        "grpc_channel_arguments": "grpc.so_reuseport=0",  # Two servers must not share a port in silence.
        # Past these, the binary refuses gRPC calls, and keeps REST calls from joining a batch.
        "grpc_max_threads": plan.threads + _SPARE_THREADS,
        "rest_api_num_threads": plan.threads + _SPARE_THREADS,
        "xla_cpu_compilation_enabled": "true",
        "rest_api_timeout_in_ms": max(1, round(settings.timeout * 1000)),
        "tensorflow_intra_op_parallelism": settings.intra_op_threads or processes.threads_under_quota(),
        "tensorflow_inter_op_parallelism": settings.inter_op_threads or processes.threads_under_quota(),
    }
    if settings.gpu_memory_fraction:
        flags["per_process_gpu_memory_fraction"] = settings.gpu_memory_fraction
    if spec.device.is_gpu:
        flags["xla_gpu_compilation_enabled"] = "true"
    if batches and settings.batch_size > 1:
        parameters = folder / "batching.config"
        parameters.write_text(_batching_parameters(settings))
        flags |= {"enable_batching": "true", "batching_parameters_file": parameters}
    return [*plan.engine_command, *(f"--{name}={value}" for name, value in flags.items())]


def _batching_parameters(settings: ModelSettings) -> str:
    """The binary refuses a request of more than `max_batch_size` rows, so that is not the batch's size."""
    values = {
        "max_batch_size": _MAX_REQUEST_ROWS,
        "enable_large_batch_splitting": "true",
        "max_execution_batch_size": settings.batch_size,
        "batch_timeout_micros": round(settings.max_batch_delay * 1000),
        "num_batch_threads": batch_threads(settings),
        "max_enqueued_batches": queued_batches(settings),
    }
    return "".join(f"{name} {{ value: {value} }}\n" for name, value in values.items())


def _model_config(servables: dict[str, dict[int, str]], folder: Path) -> str:
    """The binary reads only BASE/NUMBER, and waits for ever on anything else, so each model gets links."""
    entries = []
    for index, (name, versions) in enumerate(servables.items()):
        base = folder / f"model-{index}"
        shutil.rmtree(base, ignore_errors=True)
        base.mkdir()
        for version, path in versions.items():
            (base / str(version)).symlink_to(path)
        entries.append(
            f"  config {{ name: {_quote(name)} base_path: {_quote(str(base))}"
            " model_platform: 'tensorflow' model_version_policy { all {} } }\n"
        )
    return f"model_config_list {{\n{''.join(entries)}}}\n"


def _quote(text: str) -> str:
    """A string in protobuf's text format."""
    plain = frozenset(range(0x20, 0x7F)) - frozenset(b"'\\")
    return "'" + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(text)) + "'"
