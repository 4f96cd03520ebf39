"""How the engine runs, and which models it serves."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from mms.core.errors import InvalidArgument
from mms.protocols.tf_serving.protos import model_server_config_pb2
from mms.tensors.batching import BatchPolicy


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """There is no XLA switch: the binary's flags only permit XLA, which this engine always does."""

    tags: tuple[str, ...] = ("serve",)
    intra_op_threads: int = 0  # 0 chooses
    inter_op_threads: int = 0  # 0 chooses, and runs small graphs on the calling thread
    gpu_memory_fraction: float = 0.0  # 0 sets no limit; memory is taken on demand either way
    batching: BatchPolicy | None = None
    warmup: bool = True
    warmup_iterations: int = 1
    max_load_retries: int = 0
    load_retry_interval_s: float = 60.0
    poll_s: float = 0.0  # between scans for versions; 0 scans once, and a negative value never
    allow_labels_for_unavailable: bool = False
    check_method_name: bool = False
    reply_as_tensor_content: bool = False
    rest_timeout_s: float = 30.0


@dataclass(frozen=True, slots=True)
class Latest:
    count: int = 1

    def select(self, found: Collection[int]) -> list[int]:
        return sorted(found, reverse=True)[: self.count]


@dataclass(frozen=True, slots=True)
class All:
    def select(self, found: Collection[int]) -> list[int]:
        return sorted(found, reverse=True)


@dataclass(frozen=True, slots=True)
class Specific:
    versions: tuple[int, ...]

    def select(self, found: Collection[int]) -> list[int]:
        return sorted(set(self.versions).intersection(found), reverse=True)


# `select` gives the versions to serve, newest first.
VersionPolicy: TypeAlias = Latest | All | Specific


@dataclass(frozen=True, slots=True)
class ModelConfig:
    name: str
    base_path: str
    policy: VersionPolicy = Latest()
    labels: Mapping[str, int] = field(default_factory=dict)


def model_configs(server: model_server_config_pb2.ModelServerConfig) -> list[ModelConfig]:
    """Check a ModelServerConfig message and return its models. Raises InvalidArgument."""
    if server.WhichOneof("config") != "model_config_list":
        raise InvalidArgument("Invalid ServerModelConfig: it needs a model_config_list")
    configs: dict[str, ModelConfig] = {}
    for model in server.model_config_list.config:
        if not model.name:
            raise InvalidArgument("A model in the config has no name")
        if model.name in configs:
            raise InvalidArgument(f"Illegal to configure model {model.name} twice")
        if not os.path.isabs(model.base_path) and "://" not in model.base_path:
            raise InvalidArgument(
                f"Expected model {model.name} to have an absolute path or URI; got {model.base_path}"
            )
        # model_type is the older spelling of the platform, and 1 its value for TensorFlow.
        if model.model_platform != "tensorflow" and (model.model_platform or model.model_type != 1):
            raise InvalidArgument(
                f"Model {model.name} needs model_platform: 'tensorflow'; got '{model.model_platform}'"
            )
        base_path = model.base_path.removeprefix("file://")
        configs[model.name] = ModelConfig(model.name, base_path, _policy(model), dict(model.version_labels))
    return list(configs.values())


def _policy(model: model_server_config_pb2.ModelConfig) -> VersionPolicy:
    policy = model.model_version_policy
    match policy.WhichOneof("policy_choice"):
        case "all":
            return All()
        case "specific":
            return Specific(tuple(policy.specific.versions))
        case _:
            return Latest(policy.latest.num_versions or 1)
