"""The `model_fn` scripts of SageMaker's PyTorch, scikit-learn, XGBoost and Hugging Face containers."""

import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from mms.core.errors import BadRequest
from mms.instance import responses, user_code
from mms.instance.conventions import mms_handle
from mms.instance.conventions.mms_handle.batch import Inputs
from mms.instance.conventions.model_fn import defaults, toolkits, xgboost_algorithm
from mms.ipc.messages import JSON, Request, Response
from mms.payloads import media
from mms.payloads.text import to_text

_STEPS = {"input_fn": "body, content_type", "predict_fn": "data, model", "output_fn": "prediction, accept"}
_ARGUMENTS = _STEPS | {
    "pre_model_fn": "model_dir",
    "model_fn": "model_dir",
    "model_warmup_fn": "model_dir, model",
    "transform_fn": "model, body, content_type, accept",
}


class Script(mms_handle.Service):
    def _start(self) -> mms_handle.Handle:
        plan = self._spec.plan
        toolkits.provide_missing()
        module = user_code.import_file(plan.entry) if plan.entry else xgboost_algorithm
        own = {name: self._bound(module, name) for name in _ARGUMENTS if getattr(module, name, None)}
        if "transform_fn" in own and (others := [each for each in _STEPS if each in own]):
            raise BadRequest(f"the script defines transform_fn, so it cannot also define {others[0]}")
        if "pre_model_fn" in own:
            own["pre_model_fn"](plan.folder)
        self._model = own["model_fn"](plan.folder) if "model_fn" in own else defaults.load(self._spec)
        if "model_warmup_fn" in own:
            own["model_warmup_fn"](plan.folder, self._model)
        can_predict = callable(self._model) or hasattr(self._model, "predict")
        if not (can_predict or own.keys() & {"predict_fn", "transform_fn"}):
            raise BadRequest(
                f"model_fn returned a {type(self._model).__name__}, which has no predict and is not"
                " callable. Return the model, or define predict_fn"
            )
        self._defaults = defaults.for_model(self._model, "predict_fn" in own)
        self._own, self._default_accept = (
            own,
            plan.settings.default_accept or (JSON if plan.entry else media.CSV),
        )
        return self._call

    def _bound(self, module: ModuleType, name: str) -> Callable[..., Any]:
        """A function that declares one more parameter gets the context, unless that has its own default."""
        function, count = getattr(module, name), _ARGUMENTS[name].count(",") + 1
        if not callable(function):
            raise BadRequest(f"{name} in {module.__file__} must be a function, not {type(function).__name__}")
        more = (self._context,) if _takes_context(function, count) else ()
        problem = f"{name} must take ({_ARGUMENTS[name]}), and may take a context"
        user_code.require_arguments(function, count + len(more), problem, BadRequest.status)
        return lambda *arguments: user_code.finished(function(*arguments, *more))

    def _read(self, request: Request) -> Inputs:
        declared = request.headers.get("content-type") or JSON
        kind = media.parse_media_type(declared)
        is_text = kind.name in (JSON, media.CSV)
        body = to_text(request.body, kind, any_label=True) if is_text else request.body
        return {"body": body, "type": kind.name if is_text else declared, "request": request}, {
            "body": declared
        }

    def _call(self, data: list[dict[str, Any]] | None, context: object) -> list[Response]:
        assert data
        body, content_type, request = data[0].values()
        accept = request.headers.get("accept", "")
        accept = self._default_accept if accept in ("", "*/*") else accept
        try:
            return [_to_response(self._transform(body, content_type, accept), accept, request)]
        except Exception as cause:
            raise toolkits.as_error(cause) or user_code.as_error(
                cause, self._defaults.failure_status
            ) from None

    def _transform(self, body: str | bytes, content_type: str, accept: str) -> Any:
        own: dict[str, Any] = self._own
        usual = self._defaults
        if "transform_fn" in own:
            return own["transform_fn"](self._model, body, content_type, accept)
        data = own.get("input_fn", usual.input_fn)(body, content_type)
        prediction = own.get("predict_fn", usual.predict_fn)(data, self._model)
        return own.get("output_fn", usual.output_fn)(prediction, accept)


def _takes_context(function: Callable[..., object], count: int) -> bool:
    """Some containers pass no context, so their scripts may have a parameter such as `threshold=0.5`."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Native functions may have none.
        return False
    more = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD][count:]
    return len(more) == 1 and (more[0].default is None or more[0].default is more[0].empty)


def _to_response(result: Any, accept: str, request: Request) -> Response:
    if callable(getattr(type(result), "get_data", None)):  # This is Flask's Response, or ours in its place.
        response = Response(result.get_data(), result.content_type)
        responses.set_head(response, result.status_code, dict(result.headers))
        return response
    content_type = accept.partition(",")[0]
    if isinstance(result, tuple) and len(result) == 2:
        result, content_type = result
    response = responses.to_response(result, request)
    if response.headers is None and content_type:  # A Starlette response has headers, and its own type.
        response.content_type = responses.checked_header("Content-Type", content_type)
    return response


load = Script
