"""The modules that scripts import from their container. One that is really installed wins over ours."""

import importlib.util
import io
from collections.abc import Mapping
from typing import Any

from mms.core.errors import Error
from mms.instance import user_code
from mms.instance.conventions.model_fn import codecs, defaults
from mms.instance.imports import provide
from mms.instance.responses import to_bytes
from mms.ipc.messages import JSON
from mms.payloads import media

_CONTENT_TYPES = {
    "JSON": JSON,
    "CSV": media.CSV,
    "NPY": media.NPY,
    "NPZ": media.NPZ,
    "OCTET_STREAM": media.BYTES,
    "ANY": "*/*",
    "UTF8_TYPES": [JSON, media.CSV],
}


class UnsupportedFormatError(Exception):
    def __init__(self, content_type: str) -> None:
        super().__init__(f"The content type {content_type} is not supported")


class BaseInferenceToolkitError(Exception):
    def __init__(self, status_code: int, message: str | None = None, phrase: str | None = None) -> None:
        super().__init__(status_code, message, phrase)
        self.status_code, self.message, self.phrase = status_code, message or "Invalid Request", phrase


class GenericInferenceToolkitError(BaseInferenceToolkitError):
    pass


class FlaskResponse:
    """This is `worker.Response`, whose second parameter has never had an effect."""

    def __init__(
        self,
        response: object = None,
        accept: str | None = None,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        mimetype: str | None = None,
    ) -> None:
        self.data, self.status_code, self.headers = response, int(status), dict(headers or {})
        self.content_type = mimetype or JSON

    def get_data(self) -> bytes:
        return b"" if self.data is None else to_bytes(self.data)


def as_error(cause: Exception) -> Error | None:
    """The classes go by their names, because they may be the real toolkit's."""
    names = [each.__name__ for each in type(cause).__mro__]
    if BaseInferenceToolkitError.__name__ in names:
        chosen: Any = cause
        return Error(str(chosen.message), user_code.checked_status(chosen.status_code))
    return Error(str(cause), 415) if UnsupportedFormatError.__name__ in names else None


def provide_missing() -> None:
    packages = {
        "sagemaker_inference": _inference,
        "sagemaker_containers": _containers,
        "sagemaker_xgboost_container": _xgboost,
        "sagemaker_huggingface_inference_toolkit": _hugging_face,
    }
    for package, modules in packages.items():
        if not importlib.util.find_spec(package):
            provide(package)
            for name, members in modules().items():
                provide(f"{package}.{name}", **members)


def _decode(obj: Any, content_type: str) -> Any:
    return _csv_to_numpy(obj) if content_type == media.CSV else codecs.decode(obj, content_type)


def _csv_to_numpy(string_like: str, dtype: Any = None) -> Any:
    """Scripts count on a single row having one dimension."""
    import numpy as np

    return np.genfromtxt(io.StringIO(codecs.as_text(string_like)), dtype, delimiter=",", encoding="utf-8")


def _errors() -> dict[str, Any]:
    classes = (UnsupportedFormatError, BaseInferenceToolkitError, GenericInferenceToolkitError)
    return {each.__name__: each for each in classes}


def _inference() -> dict[str, dict[str, Any]]:
    return {
        "content_types": _CONTENT_TYPES,
        "decoder": {"decode": _decode},
        "encoder": {"encode": codecs.encode, "SUPPORTED_CONTENT_TYPES": {JSON, media.CSV, media.NPY}},
        "errors": _errors(),
        "utils": {"parse_accept": lambda accept: accept.replace(" ", "").split(",")},
        "default_inference_handler": {"DefaultInferenceHandler": object},
    }


def _containers() -> dict[str, dict[str, Any]]:
    encoders = {
        "decode": _decode,
        "encode": codecs.encode,
        "csv_to_numpy": _csv_to_numpy,
        "json_to_numpy": lambda text, dtype=None: (each := codecs.decode(text, JSON)).astype(
            dtype or each.dtype
        ),
        "npy_to_numpy": lambda data: codecs.decode(data, media.NPY),
        "array_to_csv": lambda array: codecs.encode(array, media.CSV),
        "array_to_json": lambda array: codecs.encode(array, JSON),
        "array_to_npy": lambda array: codecs.encode(array, media.NPY),
    }
    modules: dict[str, dict[str, Any]] = {
        "content_types": _CONTENT_TYPES,
        "encoders": encoders,
        "errors": _errors(),
        "worker": {"Response": FlaskResponse},
        # AWS's examples import these too, and never use them.
        **{name: {} for name in ("env", "modules", "server", "transformer")},
    }
    inner = {f"beta.framework.{name}": members for name, members in modules.items()}
    return {"beta": {}, "beta.framework": {}, **inner}


def _xgboost() -> dict[str, dict[str, Any]]:
    def decode(obj: Any, content_type: str) -> Any:
        is_sparse = content_type in codecs.LIBSVM
        return defaults.to_dmatrix(codecs.read_libsvm(obj) if is_sparse else codecs.decode(obj, content_type))

    encoder = {
        "decode": decode,
        "csv_to_dmatrix": lambda text, dtype=None: decode(text, media.CSV),
        "libsvm_to_dmatrix": lambda text: decode(text, codecs.LIBSVM[0]),
    }
    return {"encoder": encoder}


def _hugging_face() -> dict[str, dict[str, Any]]:
    return {
        "content_types": _CONTENT_TYPES,
        "decoder_encoder": {"decode": defaults.decode_document, "encode": codecs.encode},
    }
