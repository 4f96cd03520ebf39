"""The settings that each model can have for itself."""

import dataclasses
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mms.core.errors import BadRequest
from mms.core.versions import read_weights
from mms.settings import parsers
from mms.settings.declare import declarations, read_file, read_table, setting
from mms.settings.parsers import boolean, choice, integer, number, seconds, text


@dataclass(frozen=True)
class ModelSettings:
    """Settings that a load request or a model's `mms.toml` may override."""

    timeout: float = setting(
        60.0,
        seconds,
        "SECONDS",
        "Deadline of a request, covering its time in the queue and running.",
        variables={"SAGEMAKER_NGINX_PROXY_READ_TIMEOUT_SECONDS": None},
    )
    load_timeout: float = setting(
        300.0,
        seconds,
        "SECONDS",
        "Deadline for an instance to load the model.",
        variables={"SAGEMAKER_TFS_WAIT_TIME_SECONDS": None},
    )
    min_worker: int = setting(
        1,
        integer(0, 256),
        "N",
        "Fewest instances. With 0, an idle model has none until its next request.",
        variables={"SAGEMAKER_TFS_INSTANCE_COUNT": integer(1, 256)},
    )
    max_worker: int | None = setting(
        None,
        integer(1, 256),
        "N",
        "Most instances, added while requests queue. Default: `min_worker`.",
    )
    max_idle_time: float = setting(
        60.0,
        seconds,
        "SECONDS",
        "An instance above `min_worker` goes when it has not been needed for this long.",
    )
    device: str = setting(
        "auto",
        parsers.device,
        "DEVICE",
        "`auto`, `cpu`, a list of GPUs such as `0,1`, or `*` for all of them.",
    )
    handler: str | None = setting(
        None,
        text,
        "MODULE[:FUNCTION]",
        "A multi-model-server handler. Default: the one in the manifest.",
    )
    envelope: str | None = setting(
        None,
        choice("body", "json", "kserve", "kservev2"),
        "body|json|kserve|kservev2",
        "The envelope around a TorchServe handler. Default: the one in the manifest.",
        variables={"TS_SERVICE_ENVELOPE": None},
    )
    program: str = setting(
        "inference.py",
        text,
        "FILE",
        "The name of a script with `model_fn`.",
        variables={"SAGEMAKER_PROGRAM": None},
    )
    default_accept: str | None = setting(
        None,
        text,
        "TYPE",
        "What such a script is asked for if a request accepts anything. Default: JSON.",
        variables={"SAGEMAKER_DEFAULT_INVOCATIONS_ACCEPT": None},
    )
    signature_name: str | None = setting(
        None,
        text,
        "NAME",
        "The signature that the invoke routes use unless a request names one, such as `predict_proba`.",
    )
    task: str | None = setting(
        None,
        text,
        "TASK",
        "A Hugging Face model's pipeline. Default: by its architecture.",
        variables={"HF_TASK": None},
    )
    decode_input_request: bool = setting(
        True,
        boolean,
        "",
        "Give a `handle()` function parsed JSON and text, and not bytes.",
    )
    preload_model: bool = setting(
        False,
        boolean,
        "",
        "Load a CPU Python handler once and fork its instances, which then share its memory.",
    )
    copy_files: bool = setting(
        True,
        boolean,
        "",
        "Run a local model from private copies of its files. Default: on, except for SageMaker's loads.",
    )
    use_template: bool = setting(
        True, boolean, "", "Fork instances from a template. If off, each starts in a new interpreter."
    )
    pinned: bool = setting(False, boolean, "", "Never evict this model once the store has loaded it.")
    version_policy: str | None = setting(
        None,
        choice("highest", "pinned", "round_robin", "weighted"),
        "highest|pinned|round_robin|weighted",
        "Which version answers a request that names none. Default: the highest.",
    )
    default_version: str | None = setting(
        None,
        parsers.version,
        "VERSION",
        "The version that is pinned. Default: that of the model that says `pinned`.",
    )
    traffic: str | None = setting(
        None, parsers.weights, "VERSION:WEIGHT,...", "Each version's share of requests, such as `1:90,2:10`."
    )
    shadow: str | None = setting(
        None,
        parsers.version,
        "VERSION",
        "This version gets copies of requests, and no caller. `none` ends that.",
    )
    replay: str | None = setting(
        None,
        choice("off", "errors", "strict"),
        "off|errors|strict",
        "What stops a new version on recent requests. Default: `errors`, or `off` with user code.",
    )
    replay_tolerance: float = setting(
        0.0001, number(0, 1e300), "DIFFERENCE", "Two versions agree if no number differs by more than this."
    )
    warmup_request: str | None = setting(
        None,
        parsers.json_or_text,
        "FILE|JSON",
        "A sample request that a new instance runs first: JSON, or a file in the model's folder.",
    )
    warmup_content_type: str | None = setting(
        None,
        text,
        "TYPE",
        "Its content type. Default: by the file's name.",
    )
    warmup_latency_ms: float | None = setting(
        None,
        number(0.001, 1e9),
        "MS",
        "The sample is repeated until it takes no longer than this.",
    )
    warmup_attempts: int = setting(10, integer(1, 10_000), "N", "Most times that the sample is run.")
    threads: int | None = setting(
        None,
        integer(1, 1024),
        "N",
        "Requests that one instance runs at a time. Default: 32, or 1 for `handle()` and predictors.",
        variables={"SAGEMAKER_GUNICORN_THREADS": None},
    )
    job_queue_size: int = setting(
        1000,
        integer(0),
        "N",
        "Requests that may wait for each instance; more get 503.",
    )
    retry: bool = setting(
        False,
        boolean,
        "",
        "Send a request once more if its instance dies while running it. Always on without user code.",
    )
    memory_limit_mb: float | None = setting(
        None,
        number(1, 1e9),
        "MB",
        "An instance whose private memory passes this many MiB is replaced.",
    )
    intra_op_threads: int = setting(
        0,
        integer(0, 4096),
        "N",
        "Threads that share one operation, also in a handler's OpenMP and BLAS. With 0 a runtime chooses, "
        "and a handler gets the server's `OMP_NUM_THREADS` and `OPENBLAS_NUM_THREADS`, "
        "else 1 if its weights are under 8 MiB, else the CPUs divided by its `threads` and most instances.",
        variables={"SAGEMAKER_TFS_INTRA_OP_PARALLELISM": None},
    )
    inter_op_threads: int = setting(
        0,
        integer(0, 4096),
        "N",
        "Operations that run at a time; 0 chooses from the CPUs.",
        variables={"SAGEMAKER_TFS_INTER_OP_PARALLELISM": None},
    )
    batch_size: int = setting(
        1,
        integer(1, 65536),
        "N",
        "Most rows or requests that run as one batch; 1 turns batching off.",
        variables={"SAGEMAKER_TFS_MAX_BATCH_SIZE": None},
    )
    max_batch_delay: float = setting(
        100.0,
        number(0, 600_000),
        "MS",
        "Longest time that a batch waits to fill, in milliseconds.",
        variables={"SAGEMAKER_TFS_BATCH_TIMEOUT_MICROS": lambda micros: number(0, 6e8)(micros) / 1000},
    )
    batch_threads: int | None = setting(
        None,
        integer(1, 1024),
        "N",
        "Batches of tensors that run at a time.",
        variables={"SAGEMAKER_TFS_NUM_BATCH_THREADS": None},
    )
    max_enqueued_batches: int | None = setting(
        None,
        integer(1),
        "N",
        "Batches of tensors that may wait; more get 503.",
        variables={"SAGEMAKER_TFS_MAX_ENQUEUED_BATCHES": None},
    )
    gpu_memory_fraction: float = setting(
        0.0,
        number(0, 1),
        "SHARE",
        "Most of a GPU's memory that TensorFlow takes in one instance; 0 is no limit.",
    )
    weights_mb: float | None = setting(
        None,
        number(0, 2**30),
        "MIB",
        "Memory that must be free for an instance's weights. Default: their size on disk. 0 skips the check.",
    )

    def __post_init__(self) -> None:
        if self.max_worker is not None and self.max_worker < self.min_worker:
            raise BadRequest(
                f"max_worker ({self.max_worker}) cannot be less than min_worker ({self.min_worker})"
            )
        if self.version_policy == "weighted" and not self.traffic:
            raise BadRequest("version_policy is weighted, but traffic is not set")
        if self.traffic and self.default_version and not self.version_policy:
            raise BadRequest("traffic and default_version are both set; keep one of them")

    @property
    def policy(self) -> str | None:
        """The version policy that it states or implies."""
        return self.version_policy or ("weighted" if self.traffic else self.default_version and "pinned")

    @property
    def pin(self) -> str | None:
        return self.default_version if self.policy == "pinned" else None

    @property
    def weights(self) -> dict[str, float]:
        return read_weights(self.traffic) if self.traffic and self.policy == "weighted" else {}

    def answering(self, versions: Sequence[str], stopped: Container[str]) -> list[str]:
        """Those of the `versions`, which have the highest last, that get requests. The main one is first."""
        if self.pin in versions:
            return [str(self.pin)]
        usable = [each for each in versions if each not in stopped]
        weighted = sorted(
            (each for each in self.weights if each in usable), key=lambda each: -self.weights[each]
        )
        return weighted or ([each for each in usable if each != self.shadow] or usable or [*versions])[-1:]


MODEL_SETTINGS = declarations(ModelSettings)
RULE_SETTINGS = ("version_policy", "default_version", "traffic", "shadow")  # These hold for a whole name.


def read_overrides(request: Mapping[str, object]) -> dict[str, Any]:
    """Check the per-model settings of a load request."""
    return read_table(request, MODEL_SETTINGS, lambda key: f"the field {key}")


def read_own(folder: Path) -> dict[str, Any]:
    return read_file(file, MODEL_SETTINGS) if (file := folder / "mms.toml").is_file() else {}


def for_model(defaults: ModelSettings, folder: Path, overrides: Mapping[str, Any]) -> ModelSettings:
    return layered(defaults, read_own(folder), overrides)


def layered(defaults: ModelSettings, own: dict[str, Any], overrides: Mapping[str, Any]) -> ModelSettings:
    """The load request wins over the model's `mms.toml`, which wins over the server's defaults."""
    if "version_policy" not in overrides and overrides.keys() & {"traffic", "default_version"}:
        own = own | {"traffic": None, "default_version": None}  # Weights and a pin replace each other.
    return dataclasses.replace(defaults, **{**own, **overrides})
