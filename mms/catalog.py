"""The runtimes, conventions and protocols that the server has. A new one is a module and a row here.

Rows name their modules as strings, so that every process can read them without importing an ML library.
Names are only shown. Code that must tell models apart asks for a trait.
"""

import enum
import functools
import os
import re
from dataclasses import dataclass

# Each request has one of these operations. Those above OWN_GRPC are protocols.
INVOKE = "invoke"
TFS_REST = "tfs-rest"
TFS_GRPC = "tfs-grpc"
V2_REST = "v2-rest"  # The Open Inference Protocol is also known as v2.
V2_GRPC = "v2-grpc"
V2_METADATA = "v2-metadata"
GENERATE = "generate"
EXPLAIN = "explain"
OWN_GRPC = "own-grpc"  # This is a call to a service in the model's own `.proto`.
FEEDBACK = "feedback"
JOB_COMPLETE = "job-complete"
# An instance answers these itself: it gives its recent requests, or runs one and compares the replies.
RECENT = "recent"
COMPARE = "compare"


class Trait(enum.Flag):
    """A model has the traits of its runtime and those of its convention."""

    NONE = 0
    TENSORS = enum.auto()  # It has signatures, so every protocol can serve it.
    PORTS = enum.auto()  # Each instance serves TF Serving's REST and gRPC on ports of its own.
    CHILD_SERVER = enum.auto()  # A child process holds the versions, and serves those ports itself.
    USER_CODE = enum.auto()
    UNPICKLES = enum.auto()  # Its file can hold code, so a request that it had started is not repeated.
    PRELOADS = enum.auto()  # Its instances can be forked from a process that has loaded it.
    JOB_LOAD = enum.auto()  # Each batch job loads it anew, with the job's own configuration.
    FOLLOWS_FILES = enum.auto()  # It reloads its model files by itself, so it reads them in place.
    DESCRIBES_ITSELF = enum.auto()  # It answers `GET /`.
    MEMBERS = enum.auto()  # It is a workflow, which is made of other models.
    LIBRARY = enum.auto()  # It calls a Python library, which may be the model's own pinned copy.
    OWN_VERSION = enum.auto()  # It loads beside other models of its name, under the version in its files.


@dataclass(frozen=True)
class RuntimeSpec:
    """`module` has `load(path, spec) -> Runtime`, or with CHILD_SERVER `start(spec, models)`."""

    name: str
    noun: str  # Messages say that a model is this.
    module: str = ""
    traits: Trait = Trait.TENSORS
    has_template: bool = True  # The module then has `preload()`, which must start no thread.
    imports: tuple[str, ...] = ()  # With LIBRARY, a template imports these: `MODULE` or `MODULE:NAME`.
    warm_up: str = ""  # A template then imports this, to do once what each instance's first call would.
    suffixes: tuple[str, ...] = ()  # A file with one of these is a whole model.
    detection: str = "mms.loading.detection.model_files"  # It has `detect(candidate, row)`, or `detect_last`.
    start: bytes = b""  # A file with one of the AMBIGUOUS_SUFFIXES must start with this pattern.
    marker: str = ""  # A folder with a file of this name is a whole model.
    extra: str = ""  # This extra of the package installs `imports`.
    defaults: tuple[tuple[str, object], ...] = ()  # These settings hold unless a user sets them.
    in_child: "RuntimeSpec | None" = None  # This runs the same files when the instance itself must not.

    @property
    def title(self) -> str:
        return self.noun.partition(" ")[2] + (" in TF Serving" if Trait.CHILD_SERVER in self.traits else "")


@dataclass(frozen=True)
class ConventionSpec:
    """`module` has `load(spec, models) -> Handler`, and the handler gets the requests of `operations`."""

    name: str
    title: str  # The status page calls its code this.
    module: str = ""
    traits: Trait = Trait.USER_CODE | Trait.PRELOADS
    operations: tuple[str, ...] = (INVOKE,)
    # It has `detect(candidate)`. It may have `detect_last`, for what no other row takes, and `passed_over`,
    # for a note on its code in a folder that is served without it.
    detection: str = ""


@dataclass(frozen=True)
class HttpRoute:
    path: str  # This is a template in falcon's syntax.
    methods: tuple[str, ...]  # With none, the locator judges the method.
    locator: str = "path"  # This key of `mms.frontend.inference.LOCATORS` says where the model is named.


@dataclass(frozen=True)
class ProtocolSpec:
    """`module` has `answer(request, models) -> Response`, for the requests that no handler gets."""

    name: str
    module: str
    routes: tuple[HttpRoute, ...] = ()
    noun: str = "TF Serving API"  # A model that cannot answer is said to have no such thing.
    # The module also has `adapt(request, models)`, so that any handler can answer. See `LoadedModel`.
    adapts_handlers: bool = False


NO_RUNTIME = RuntimeSpec("none", "a Python handler", traits=Trait.NONE, has_template=False, detection="")
TF_SERVING = RuntimeSpec(
    "tf-serving",
    "a SavedModel",
    "mms.instance.runtimes.tf_serving",
    Trait.TENSORS | Trait.PORTS | Trait.CHILD_SERVER,
    has_template=False,
    detection="",
)
TENSORFLOW = RuntimeSpec(
    "tensorflow",
    "a SavedModel",
    "mms.instance.runtimes.tensorflow",
    Trait.TENSORS | Trait.PORTS,
    detection="mms.loading.detection.saved_model",
    in_child=TF_SERVING,
)
ONNX = RuntimeSpec("onnx", "an ONNX model", "mms.instance.runtimes.onnx", suffixes=(".onnx",))

_library = functools.partial(
    RuntimeSpec,
    traits=Trait.TENSORS | Trait.LIBRARY,
    has_template=False,
    detection="mms.loading.detection.libraries",
)
_WITH_CODE = Trait.TENSORS | Trait.LIBRARY | Trait.UNPICKLES
# A call costs these libraries far more than a row does, so requests that are already waiting run as one.
_TABULAR = (("device", "cpu"), ("batch_size", 32), ("max_batch_delay", 0.0), ("batch_threads", 1))
SKLEARN = _library(
    "sklearn",
    "a scikit-learn model",
    "mms.instance.runtimes.sklearn",
    traits=_WITH_CODE,
    suffixes=(".joblib", ".pkl", ".pickle", ".skops"),
    imports=("sklearn", "joblib"),
    warm_up="mms.instance.runtimes.sklearn_warm_up",
    extra="sklearn",
    defaults=_TABULAR,
)
XGBOOST = _library(
    "xgboost",
    "an XGBoost model",
    "mms.instance.runtimes.xgboost",
    suffixes=(".ubj", ".json", ".bst"),
    start=rb'\{(\s*"|L\0{7}\x07)learner|binf',
    imports=("xgboost",),
    extra="xgboost",
    defaults=_TABULAR,
)
LIGHTGBM = _library(
    "lightgbm",
    "a LightGBM model",
    "mms.instance.runtimes.lightgbm",
    suffixes=(".lgb", ".txt", ".bst"),
    start=rb"tree\r?\nversion=",
    imports=("lightgbm",),
    extra="lightgbm",
    defaults=_TABULAR,
)
TORCH = _library(
    "torch",
    "a PyTorch model",
    "mms.instance.runtimes.torch",
    traits=_WITH_CODE,
    suffixes=(".pt", ".pth", ".pt2"),
    imports=("torch",),
    warm_up="mms.instance.runtimes.torch_warm_up",
    extra="torch",
)
MLFLOW = _library(
    "mlflow",
    "an MLflow model",
    "mms.instance.runtimes.mlflow",
    traits=_WITH_CODE,
    marker="MLmodel",
    imports=("mlflow.pyfunc", "pandas"),
    extra="mlflow",
)
HUGGING_FACE = _library(
    "huggingface",
    "a Hugging Face model",
    "mms.instance.runtimes.huggingface",
    marker="config.json",
    imports=("torch", "transformers:pipeline"),
    warm_up="mms.instance.runtimes.huggingface_warm_up",
    extra="huggingface",
)

NO_CODE = ConventionSpec("none", "", traits=Trait.NONE, operations=())
SAGEMAKER_TF = ConventionSpec("sagemaker", "SageMaker script", "mms.instance.conventions.sagemaker_tf")
WORKFLOW = ConventionSpec(
    "workflow",
    "Workflow",
    "mms.instance.conventions.workflow",
    Trait.USER_CODE | Trait.MEMBERS,
    (INVOKE, TFS_REST, FEEDBACK),
    "mms.loading.detection.workflow",
)
TORCHSERVE = ConventionSpec(
    "torchserve",
    "TorchServe handler",
    "mms.instance.conventions.torchserve",
    Trait.USER_CODE | Trait.PRELOADS | Trait.OWN_VERSION,
    (INVOKE, EXPLAIN, TFS_REST, V2_REST),
    "mms.loading.detection.torchserve",
)
DJL = ConventionSpec(
    "djl", "DJL handler", "mms.instance.conventions.djl", detection="mms.loading.detection.djl"
)
MODEL_FN = ConventionSpec(
    "model_fn",
    "SageMaker script",
    "mms.instance.conventions.model_fn",
    detection="mms.loading.detection.model_fn",
)
MMS_HANDLE = ConventionSpec(
    "handle",
    "Python handler",
    "mms.instance.conventions.mms_handle",
    detection="mms.loading.detection.handle",
)
CORTEX = ConventionSpec(
    "cortex",
    "Cortex predictor",
    "mms.instance.conventions.cortex",
    Trait.USER_CODE | Trait.PRELOADS | Trait.JOB_LOAD | Trait.FOLLOWS_FILES | Trait.DESCRIBES_ITSELF,
    (INVOKE, OWN_GRPC, JOB_COMPLETE),
    "mms.loading.detection.cortex",
)

# A folder is offered to the conventions and then to the runtimes, in the order of these tables.
CONVENTIONS = {
    row.name: row for row in (WORKFLOW, TORCHSERVE, DJL, MMS_HANDLE, CORTEX, MODEL_FN, SAGEMAKER_TF, NO_CODE)
}
# Other servers' layouts of the runtimes' files come between the two. Each module has `detect(candidate)`,
# and `refuse(candidate)` for a folder that nothing takes.
LAYOUTS = ("mms.loading.detection.triton",)
_LIBRARIES = (MLFLOW, HUGGING_FACE, SKLEARN, XGBOOST, LIGHTGBM, TORCH)
RUNTIMES = {row.name: row for row in (TENSORFLOW, TF_SERVING, ONNX, *_LIBRARIES, NO_RUNTIME)}

# `curl -T` sends PUT, and a predictor describes itself on GET.
_INVOKE_ROUTES = (
    HttpRoute("/invocations", ("POST",), "query"),
    HttpRoute("/endpoints/{endpoint}/invocations", ("POST",), "header"),
    HttpRoute("/endpoints/{endpoint}/invocations-response-stream", ("POST",), "event-stream"),
    HttpRoute("/models/{name}/invoke", ("POST", "PUT")),
    HttpRoute("/predictions/{name}", ("GET", "POST", "PUT")),
    HttpRoute("/predictions/{name}/{version}", ("GET", "POST", "PUT")),
    HttpRoute("/predictions/{name}/{version}/{rest:path}", ("POST", "PUT")),
    HttpRoute("/predict/{name}", ("GET", "POST", "PUT")),
    HttpRoute("/predict", ("GET", "POST"), "only"),
    HttpRoute("/", ("GET", "POST"), "only"),
)


def _v2_routes(*verbs: str) -> tuple[HttpRoute, ...]:
    models = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
    return tuple(HttpRoute(f"{model}/{verb}", ("POST",), "v2") for model in models for verb in verbs)


_EXPLAIN_ROUTES = (
    HttpRoute("/explanations/{name}", ("POST", "PUT")),
    HttpRoute("/explanations/{name}/{version}", ("POST", "PUT")),
    *_v2_routes("explain"),
)
_V2 = "mms.protocols.open_inference"
_TENSORS = "tensors. Call its generate route, or /predictions/NAME"
PROTOCOLS = {
    row.name: row
    for row in (
        ProtocolSpec(INVOKE, "mms.protocols.invoke", _INVOKE_ROUTES),
        ProtocolSpec(TFS_REST, "mms.protocols.tf_serving.rest", (HttpRoute("/v1/{rest:path}", (), "tfs"),)),
        ProtocolSpec(TFS_GRPC, "mms.protocols.tf_serving.grpc"),
        ProtocolSpec(V2_REST, f"{_V2}.rest", _v2_routes("infer"), _TENSORS),
        ProtocolSpec(V2_GRPC, f"{_V2}.grpc", noun=_TENSORS),
        ProtocolSpec(V2_METADATA, f"{_V2}.metadata"),
        ProtocolSpec(
            GENERATE,
            f"{_V2}.generate",
            _v2_routes("generate", "generate_stream", "infer_stream"),
            adapts_handlers=True,
        ),
        ProtocolSpec(EXPLAIN, "", _EXPLAIN_ROUTES, "explanations"),
    )
}

MODEL_SUFFIXES = tuple(dict.fromkeys(suffix for row in RUNTIMES.values() for suffix in row.suffixes))
TEXT_SUFFIXES = (".json", ".txt")  # Most files with these are no models.
AMBIGUOUS_SUFFIXES = (*TEXT_SUFFIXES, ".bst")


def runtime_of(file: str | os.PathLike[str]) -> RuntimeSpec | None:
    """The runtime for which this file is a whole model. It may read the file's first bytes."""
    suffix = os.path.splitext(file)[1]
    rows = [row for row in RUNTIMES.values() if suffix in row.suffixes]
    if suffix in AMBIGUOUS_SUFFIXES:
        try:
            with open(file, "rb") as opened:
                head = opened.read(64)
        except OSError:
            return None
        rows = [row for row in rows if re.match(row.start, head)]
    return next(iter(rows), None)
