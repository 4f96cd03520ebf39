"""The functions that a script leaves out. Each container has its own, so the model's kind chooses them."""

import io
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mms.core.errors import BadRequest
from mms.instance.conventions.model_fn import codecs
from mms.instance.runtimes import precision
from mms.ipc.messages import JSON
from mms.ipc.plan import InstanceSpec
from mms.payloads import media
from mms.payloads.csv_rows import Rows


def load(spec: InstanceSpec) -> Any:
    """Only the PyTorch and Hugging Face containers have a default `model_fn`."""
    folder = Path(spec.plan.folder)
    if (folder / "config.json").is_file():
        from mms.instance.runtimes import huggingface

        return huggingface.load(str(folder), spec).pipeline
    files = [*folder.glob("model.pt")] or [*folder.glob("*.pt"), *folder.glob("*.pth")]
    if len(files) != 1:
        raise BadRequest(
            "the script must define model_fn, unless the model is one TorchScript file or Hugging Face's"
        )
    import torch

    from mms.instance.runtimes.torch import device_of

    return torch.jit.load(files[0], device_of(spec))


def for_model(model: Any, has_predict_fn: bool) -> "Arrays":
    parts = model.values() if isinstance(model, Mapping) else model if type(model) in (tuple, list) else ()
    packages = {each.__module__.partition(".")[0] for part in (model, *parts) for each in type(part).__mro__}
    if packages & {"transformers", "sentence_transformers"}:
        return HuggingFace(model)
    if "torch" in packages:
        return PyTorch(model, has_predict_fn)
    xgboost = sys.modules.get("xgboost")
    return (XGBoost if xgboost and isinstance(model, xgboost.Booster) else Arrays)(model, has_predict_fn)


class Arrays:
    """These are scikit-learn's, which also suit any other object with `predict`."""

    failure_status = 500

    def __init__(self, model: Any, has_predict_fn: bool = False) -> None:
        """A script's own `predict_fn` may count on all that the container's `input_fn` does."""
        self._model, self._has_predict_fn = model, has_predict_fn

    def input_fn(self, body: Any, content_type: str) -> Any:
        data = codecs.decode(body, content_type, list(getattr(self._model, "feature_names_in_", ())))
        if isinstance(body, str) and not isinstance(data, dict) and data.dtype.kind in "biuf":
            data = data.astype("float64" if _needs_doubles(data) and self._takes_doubles() else "float32")
            return data.reshape(1, -1) if data.ndim == 1 else data
        return data

    def _takes_doubles(self) -> bool:
        is_estimator = hasattr(self._model, "n_features_in_")
        return not self._has_predict_fn or (is_estimator and not precision.may_need_singles(self._model))

    def predict_fn(self, data: Any, model: Any) -> Any:
        return precision.method_of(model, "predict")(data) if hasattr(model, "predict") else model(data)

    def output_fn(self, prediction: Any, accept: str) -> tuple[str | bytes, str]:
        kind = codecs.choose(accept)
        return codecs.encode(prediction, kind), kind


def _needs_doubles(data: Any) -> bool:
    """The container's float32 would change a long id or a date."""
    import numpy as np

    large = (wide := data.astype("float64"))[abs(wide) > 2**24]
    with np.errstate(over="ignore"):
        return bool((large.astype("float32") != large).any())


class XGBoost(Arrays):
    def require_width(self, data: Any, content_type: str) -> None:
        """XGBoost takes absent columns for missing values, which only a sparse format can mean."""
        wanted = self._model.num_features()
        is_sparse = media.parse_media_type(content_type).name in (*codecs.LIBSVM, media.NPZ)
        if data.num_col() > wanted or (data.num_col() < wanted and not is_sparse):
            raise BadRequest(f"The model takes {wanted} columns, but got {data.num_col()}")

    def input_fn(self, body: Any, content_type: str) -> Any:
        data = self.read(body, content_type)
        if not self._has_predict_fn:
            self.require_width(data, content_type)
        return data

    def read(self, body: Any, content_type: str) -> Any:
        kind = media.parse_media_type(content_type).name
        if kind in codecs.LIBSVM:
            return to_dmatrix(codecs.read_libsvm(body))
        return to_dmatrix(codecs.decode(body, content_type, self._model.feature_names or ()))

    def predict_fn(self, data: Any, model: Any) -> Any:
        return model.predict(to_dmatrix(data), validate_features=False)


def to_dmatrix(data: Any) -> Any:
    import xgboost

    if isinstance(data, xgboost.DMatrix):
        return data
    kind = getattr(getattr(data, "dtype", None), "kind", "f")
    has_text = kind == "O" and any(isinstance(each, str) for each in data.flat)
    if isinstance(data, dict) or kind not in "biufO" or has_text:
        raise BadRequest("XGBoost takes a list of rows of numbers")
    return xgboost.DMatrix(data.reshape(1, -1) if getattr(data, "ndim", 2) == 1 else data)


class PyTorch(Arrays):
    def input_fn(self, body: Any, content_type: str) -> Any:
        import torch

        data = codecs.decode(body, content_type)
        if isinstance(data, dict):
            return data
        try:
            is_flat = content_type == media.CSV and (len(data) == 1 or self._has_predict_fn)
            tensor = torch.from_numpy(data.squeeze() if is_flat else data)
        except TypeError as error:
            raise BadRequest(f"The request body is not an array of numbers: {error}") from None
        return (tensor.float() if isinstance(body, str) else tensor).to(_device())

    def predict_fn(self, data: Any, model: Any) -> Any:
        import torch

        with torch.no_grad():
            return model.to(_device()).eval()(data.to(_device()))

    def output_fn(self, prediction: Any, accept: str) -> tuple[str | bytes, str]:
        is_tensor = isinstance(prediction, sys.modules["torch"].Tensor)
        return super().output_fn(prediction.tolist() if is_tensor else prediction, accept)


def _device() -> str:
    return "cuda" if sys.modules["torch"].cuda.is_available() else "cpu"


class HuggingFace(PyTorch):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        # A bare network may as well have been served by the PyTorch container.
        self.failure_status = 400 if hasattr(model, "task") else 500

    def input_fn(self, body: Any, content_type: str) -> Any:
        return decode_document(body, content_type)

    def predict_fn(self, data: Any, model: Any) -> Any:
        if hasattr(model, "eval") and isinstance(data, sys.modules["torch"].Tensor):
            return super().predict_fn(data, model)  # Only the PyTorch container's default takes a tensor.
        request = dict(data) if isinstance(data, dict) else {"inputs": data}
        parameters = request.pop("parameters", None) or {}
        return model(request.get("inputs", request), **parameters)

    def output_fn(self, prediction: Any, accept: str) -> tuple[str | bytes, str]:
        from mms.payloads import documents

        if (kind := codecs.choose(accept)) == media.NPY:
            return super().output_fn(prediction, accept)
        return documents.encode(prediction, kind).read(), kind


def decode_document(body: Any, content_type: str) -> Any:
    """What Hugging Face's container gives to `predict_fn`."""
    kind = media.parse_media_type(content_type).name
    if kind == JSON:
        return codecs.read_json(body)
    if kind == media.CSV:
        header, *rows = [each.fields for each in Rows(codecs.as_text(body), None, free_text=True)] or [[]]
        names = [each.strip().lower() for each in header]
        if "inputs" not in names and not {"question", "context"} <= {*names}:
            raise BadRequest("The CSV needs a header row with inputs, or with question and context")
        records = [dict(zip(names, row, strict=False)) for row in rows]
        return {"inputs": [each.get("inputs", each) for each in records]}
    if kind.startswith("image/"):
        from PIL import Image

        return {"inputs": Image.open(io.BytesIO(body)).convert("RGB")}
    return {"inputs": bytes(body)} if kind.startswith("audio/") else codecs.decode(body, content_type)
