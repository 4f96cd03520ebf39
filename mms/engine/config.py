"""Reads the files in protobuf's text format that the flags name."""

import logging
import math
import os
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, wrappers_pb2

from mms.core.errors import BadRequest, Code, InvalidArgument, StatusError
from mms.core.text import decode_text
from mms.engine.flags import Flags
from mms.protocols.tf_serving.protos import model_server_config_pb2
from mms.tensors.batching import BatchPolicy

log = logging.getLogger(__name__)

ModelConfig: TypeAlias = model_server_config_pb2.ModelConfig

# tensorflow-serving-api lacks these messages. They are only ever read as text, so field numbers are free.
_SCHEMA = """
name: "mms/engine/config.proto" syntax: "proto3" dependency: "google/protobuf/wrappers.proto"
message_type {
  name: "BatchingParameters"
  field { number: 1 name: "max_batch_size" type_name: "google.protobuf.Int64Value" }
  field { number: 2 name: "batch_timeout_micros" type_name: "google.protobuf.Int64Value" }
  field { number: 3 name: "max_enqueued_batches" type_name: "google.protobuf.Int64Value" }
  field { number: 4 name: "num_batch_threads" type_name: "google.protobuf.Int64Value" }
  field { number: 5 name: "thread_pool_name" type_name: "google.protobuf.StringValue" }
  field { number: 6 name: "allowed_batch_sizes" type: TYPE_INT64 label: LABEL_REPEATED }
  field { number: 7 name: "pad_variable_length_inputs" type: TYPE_BOOL }
  field { number: 8 name: "enable_large_batch_splitting" type_name: "google.protobuf.BoolValue" }
  field { number: 9 name: "max_execution_batch_size" type_name: "google.protobuf.Int64Value" }
}
message_type {
  name: "PrometheusConfig"
  field { number: 1 name: "enable" type: TYPE_BOOL }
  field { number: 2 name: "path" type: TYPE_STRING }
}
message_type {
  name: "MonitoringConfig"
  field { number: 1 name: "prometheus_config" type_name: "PrometheusConfig" }
}
"""


def server_config(flags: Flags) -> model_server_config_pb2.ModelServerConfig:
    """The models that the config file lists now, or else the one that the flags name."""
    server = model_server_config_pb2.ModelServerConfig()
    if flags.model_config_file:
        return _read(flags.model_config_file, server)
    server.model_config_list.config.add(
        name=flags.model_name, base_path=flags.model_base_path, model_platform="tensorflow"
    )
    return server


def model_configs(server: model_server_config_pb2.ModelServerConfig) -> dict[str, ModelConfig]:
    """The models of a server's config, by name. Raises InvalidArgument."""
    if server.WhichOneof("config") != "model_config_list":
        raise InvalidArgument("Invalid ServerModelConfig: it needs a model_config_list")
    configs = {}
    for model in server.model_config_list.config:
        if not model.name:
            raise InvalidArgument("A model in the config has no name")
        if model.name in configs:
            raise InvalidArgument(f"Illegal to configure model {model.name} twice")
        if not os.path.isabs(model.base_path) and "://" not in model.base_path:
            raise InvalidArgument(
                f"Expected model {model.name} to have an absolute path or URI; got {model.base_path}"
            )
        # model_type is the older spelling of the platform, and 1 is its value for TensorFlow.
        if model.model_platform != "tensorflow" and (model.model_platform or model.model_type != 1):
            raise InvalidArgument(
                f"Model {model.name} needs model_platform: 'tensorflow'; got '{model.model_platform}'"
            )
        model.base_path = model.base_path.removeprefix("file://")
        configs[model.name] = model
    return configs


def metrics_path(flags: Flags) -> str | None:
    """Where the REST port offers Prometheus metrics, if it does."""
    if not flags.monitoring_config_file:
        return None
    prometheus = _read(flags.monitoring_config_file, _new_message("MonitoringConfig")).prometheus_config
    return (prometheus.path or "/monitoring/prometheus/metrics") if prometheus.enable else None


def batch_policy(flags: Flags) -> BatchPolicy | None:
    if not flags.enable_batching:
        return None
    parameters = _new_message("BatchingParameters")
    if path := flags.batching_parameters_file:
        _read(path, parameters)

    def number(name: str, default: int, minimum: int = 1) -> int:
        value: int = getattr(parameters, name).value if parameters.HasField(name) else default
        if value < minimum:
            raise InvalidArgument(f"{name} must be at least {minimum}; {path} has {value}")
        return value

    accepted_rows = batch_rows = number("max_batch_size", 1000)
    if parameters.enable_large_batch_splitting.value:
        batch_rows = number("max_execution_batch_size", accepted_rows)
    sizes = list(parameters.allowed_batch_sizes)
    if sizes and (sizes != sorted(set(sizes)) or sizes[0] < 1 or sizes[-1] != batch_rows):
        raise InvalidArgument(f"allowed_batch_sizes must ascend and end at {batch_rows}; {path} has {sizes}")
    return BatchPolicy(
        max_size=batch_rows,
        delay_s=number("batch_timeout_micros", 0, minimum=0) / 1e6,
        threads=number("num_batch_threads", os.cpu_count() or 1),
        max_queued_batches=math.ceil(number("max_enqueued_batches", 10) * accepted_rows / batch_rows),
        allowed_sizes=tuple(sizes),
        pad_variable_length=parameters.pad_variable_length_inputs,
        report=_log_batching,
    )


def _log_batching(subject: str, reason: str | None) -> None:
    log.warning(
        "Batching is %s for %s%s", "off" if reason else "on", subject, f": {reason}" if reason else ""
    )


def _new_message(name: str) -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(wrappers_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))()


def _read(path: str, message: Any) -> Any:
    try:
        return text_format.Parse(decode_text(Path(path).read_bytes(), "it"), message)
    except OSError as error:
        code = Code.NOT_FOUND if isinstance(error, FileNotFoundError) else Code.FAILED_PRECONDITION
        raise StatusError(code, f"Cannot read {path}: {error.strerror}") from None
    except (text_format.ParseError, BadRequest) as error:
        raise InvalidArgument(f"Invalid protobuf file: '{path}': {error}") from None
