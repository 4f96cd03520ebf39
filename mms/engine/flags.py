"""The command line of `tensorflow_model_server`, with each flag declared once."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

from mms.core.errors import InvalidArgument

T = TypeVar("T")

TFLITE = "TFLite is not supported; serve the SavedModel that it was converted from"
_REQUEST_THREADS = 4 * (os.cpu_count() or 1)


def _flag(default: T, summary: str) -> T:
    return dataclasses.field(default=default, metadata={"summary": summary})


@dataclasses.dataclass(frozen=True)
class Flags:
    """How the engine runs. An instance sets a few of these from its model's settings."""

    host: str = _flag("", "address to listen on; empty means every interface")
    port: int = _flag(8500, "gRPC port; 0 turns it off")
    grpc_socket_path: str = _flag("", "Unix socket for gRPC")
    grpc_max_threads: int = _flag(_REQUEST_THREADS, "threads for gRPC requests")
    grpc_channel_arguments: str = _flag("", "gRPC server options, as key=value,key=value")
    enable_grpc_healthcheck_service: bool = _flag(False, "offer gRPC's standard health service")
    rest_api_port: int = _flag(0, "REST port; 0 turns it off")
    rest_api_num_threads: int = _flag(_REQUEST_THREADS, "threads for REST requests")
    rest_api_timeout_in_ms: int = _flag(30000, "limit on running the graph for a REST request")
    rest_api_enable_cors_support: bool = _flag(False, "send CORS headers")
    monitoring_config_file: str = _flag("", "a MonitoringConfig, to offer Prometheus metrics over REST")

    model_name: str = _flag("default", "name of the model in --model_base_path")
    model_base_path: str = _flag("", "folder of numbered versions, of which the newest is served")
    model_config_file: str = _flag("", "a ModelServerConfig; overrides --model_name and --model_base_path")
    model_config_file_poll_wait_seconds: int = _flag(0, "time between reads of that file; 0 reads it once")
    file_system_poll_wait_seconds: int = _flag(1, "time between scans for versions; 0 once, negative never")
    allow_version_labels_for_unavailable_models: bool = _flag(False, "needed for labels at start-up")
    max_num_load_retries: int = _flag(5, "further attempts after a failed load")
    load_retry_interval_micros: Annotated[int, "64 bits"] = _flag(60_000_000, "time between those attempts")
    saved_model_tags: str = _flag("serve", "comma-separated tags of the MetaGraph to load")
    prefer_tflite_model: bool = _flag(False, "accepted; only SavedModels are served")
    enable_model_warmup: bool = _flag(True, "replay a version's warm-up requests before serving it")
    num_request_iterations_for_warmup: int = _flag(1, "how often each warm-up request is replayed")

    enable_batching: bool = _flag(False, "run concurrent requests together")
    batching_parameters_file: str = _flag("", "a BatchingParameters; needs --enable_batching")
    tensorflow_intra_op_parallelism: int = _flag(0, "threads within one operation; 0 is automatic")
    tensorflow_inter_op_parallelism: int = _flag(0, "operations run at once; 0 is automatic")
    tensorflow_session_parallelism: int = _flag(0, "sets both of those when neither is given")
    per_process_gpu_memory_fraction: float = _flag(0.0, "share of GPU memory; 0 is automatic")
    xla_cpu_compilation_enabled: bool = _flag(False, "accepted; the tensorflow package always has XLA on")
    xla_gpu_compilation_enabled: bool = _flag(False, "accepted; the tensorflow package always has XLA on")
    enable_signature_method_name_check: bool = _flag(False, "classify and regress check method_name")
    enable_serialization_as_tensor_content: bool = _flag(False, "gRPC replies use tensor_content")

    version: bool = _flag(False, "print the versions and exit")
    help: bool = _flag(False, "print this text and exit")

    def check(self) -> None:
        """Raise InvalidArgument if a server cannot start with these flags."""
        if not self.port and not self.grpc_socket_path:
            raise InvalidArgument("At least one of --port and --grpc_socket_path must be set")
        if not self.model_base_path and not self.model_config_file:
            raise InvalidArgument("At least one of --model_base_path and --model_config_file must be set")
        if self.batching_parameters_file and not self.enable_batching:
            raise InvalidArgument("--batching_parameters_file needs --enable_batching")
        if not (0 <= self.port <= 65535 and 0 <= self.rest_api_port <= 65535):
            raise InvalidArgument("--port and --rest_api_port must be between 0 and 65535")
        if self.grpc_max_threads < 1 or self.rest_api_num_threads < 1:
            raise InvalidArgument("--grpc_max_threads and --rest_api_num_threads must be at least 1")
        intra, inter = self.tensorflow_intra_op_parallelism, self.tensorflow_inter_op_parallelism
        if min(intra, inter, self.tensorflow_session_parallelism) > 0:
            raise InvalidArgument(
                "Set either --tensorflow_session_parallelism, or --tensorflow_intra_op_parallelism and "
                "--tensorflow_inter_op_parallelism, but not all three"
            )

    def grpc_addresses(self) -> list[str]:
        host = f"[{self.host}]" if ":" in self.host else self.host or "0.0.0.0"
        tcp = [f"{host}:{self.port}"] if self.port else []
        return tcp + ([f"unix:{self.grpc_socket_path}"] if self.grpc_socket_path else [])

    def parallelism(self) -> tuple[int, int]:
        """Return the sizes of the intra-op and the inter-op thread pool."""
        intra, inter = self.tensorflow_intra_op_parallelism, self.tensorflow_inter_op_parallelism
        both = self.tensorflow_session_parallelism
        return (intra, inter) if intra or inter else (both, both)

    def channel_arguments(self) -> list[tuple[str, int | str]]:
        """Return gRPC's options, with whole numbers as integers because gRPC tells the two apart."""
        arguments: list[tuple[str, int | str]] = []
        for pair in filter(None, self.grpc_channel_arguments.split(",")):
            key, equals, value = pair.partition("=")
            if not equals:
                raise InvalidArgument(f"--grpc_channel_arguments takes key=value pairs, not {pair!r}")
            arguments.append((key, int(value) if value.removeprefix("-").isdecimal() else value))
        return arguments


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "1", "false", "0"):
        raise ValueError(text)
    return text.lower() in ("true", "1")


def _integer(text: str, bits: int = 32) -> int:
    if int(text).bit_length() >= bits:
        raise ValueError(text)
    return int(text)


_PARSERS: dict[Any, Callable[[str], Any]] = {
    bool: _boolean,
    int: _integer,
    Annotated[int, "64 bits"]: functools.partial(_integer, bits=64),
    float: float,
    str: str,
}


def parse(argv: Sequence[str]) -> tuple[Flags, list[str]]:
    """Return the flags, and the arguments that are not flags. Raises on a value of the wrong type.

    argparse would accept `--name value` and abbreviations, both of which the binary ignores.
    """
    types = {f"--{field.name}": field.type for field in dataclasses.fields(Flags)}
    values: dict[str, Any] = {}
    unknown = []
    for argument in argv:
        flag, equals, text = argument.partition("=")
        if flag not in types or not (equals or types[flag] is bool):
            unknown.append(argument)
            continue
        try:
            values[flag[2:]] = _PARSERS[types[flag]](text if equals else "true")
        except ValueError:
            raise InvalidArgument(f"Couldn't interpret value {text} for flag {flag[2:]}.") from None
    return Flags(**values), unknown


def usage() -> str:
    lines = ["usage: mms engine [--name=value ...]", "", "Flags, with their defaults:"]
    for field in dataclasses.fields(Flags):
        lines += [f"  --{field.name}={str(field.default).lower()}", f"      {field.metadata['summary']}"]
    return "\n".join(lines)
