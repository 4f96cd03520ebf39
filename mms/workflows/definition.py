"""A workflow's definition, in DJL Serving's JSON or YAML, read and checked."""

import enum
import graphlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mms.core.documents import Document, read_json
from mms.core.errors import BadRequest
from mms.core.names import NAME
from mms.core.text import require_decoded
from mms.core.yaml_documents import read_yaml
from mms.settings import parsers

IN, OUT = "in", "out"

_MAX_STEPS = 1000  # YAML's anchors can make a short text stand for a huge one.
_ENSEMBLE_FIELDS: dict[str, parsers.Parser[Any]] = {
    "method": parsers.choice("mean", "majority", "weighted_vote"),
    "latency_ms": parsers.number(0.001, 1e9),
    "retry_seconds": parsers.seconds,
    "accuracy": parsers.number(0, 1),
    "window": parsers.integer(1, 2000),
}


class Kind(enum.Enum):
    MODEL = enum.auto()
    FUNCTION = enum.auto()
    IDENTITY = enum.auto()
    LIST = enum.auto()
    MERGE = enum.auto()


@dataclass(frozen=True)
class Step:
    name: str  # A nested call has the name of the step that holds it.
    kind: Kind
    callee: str
    arguments: tuple[str, ...]  # Each is the key of another step, or IN.

    def __str__(self) -> str:
        return f"step {self.name} ({self.callee})"


@dataclass(frozen=True)
class Member:
    url: str
    settings: dict[str, Any]


@dataclass(frozen=True)
class Ensemble:
    members: tuple[str, ...]
    method: str = "majority"
    latency_ms: float | None = None
    retry_seconds: float = 5.0
    accuracy: float | None = None
    window: int = 100


@dataclass(frozen=True)
class Definition:
    name: str | None
    version: str | None
    models: dict[str, Member]
    functions: dict[str, str]
    steps: dict[str, Step]  # These are the steps that `out` needs. An ensemble has none.
    ensemble: Ensemble | None
    external_models: frozenset[str]  # It calls these and does not define them, so the server must.

    @property
    def readers(self) -> list[str]:
        """The models that get the workflow's input as it came."""
        if self.ensemble:
            return list(self.ensemble.members)
        return [
            each.callee for each in self.steps.values() if each.kind is Kind.MODEL and IN in each.arguments
        ]

    @property
    def outline(self) -> list[str]:
        """A line for each named step, in the form of a call."""
        if self.ensemble:
            return [f"{OUT} = {self.ensemble.method}({', '.join(self.ensemble.members)})"]
        return [f"{key} = {self._as_call(each)}" for key, each in self.steps.items() if key == each.name]

    def _as_call(self, step: Step) -> str:
        nested = {key: each for key in step.arguments if (each := self.steps.get(key)) and key != each.name}
        arguments = ", ".join(self._as_call(nested[key]) if key in nested else key for key in step.arguments)
        return f"[{arguments}]" if step.kind is Kind.LIST else f"{step.callee}({arguments})"


def parse(text: str, subject: str = "it") -> Definition:
    """Read JSON or YAML. Raises BadRequest with what is wrong."""
    try:
        content, repeats = _load(text, subject)
        if repeats:
            raise BadRequest(repeats[0])
        return _definition(content)
    except (BadRequest, RecursionError) as error:
        cause = error if isinstance(error, BadRequest) else "it is nested too deeply"
        # YAML takes some comments for keys, so they are the cause only if the definition fails.
        if subject.lower().endswith(".json") and (line := _line_of_comment(text)):
            cause = f"{subject} is not JSON: it has a comment at line {line}"
        raise BadRequest(f"The workflow is not valid: {cause}") from None


def _load(text: str, subject: str) -> Document:
    try:
        document = read_json(text)  # This comes first, because YAML refuses tabs.
    except ValueError as as_json:
        try:
            return read_yaml(text, subject)
        except ValueError as error:
            if subject.lower().endswith(".json"):
                raise BadRequest(f"{subject} is not JSON: {as_json}") from None
            raise BadRequest(f"it is neither JSON nor YAML: {error}") from None
    require_decoded(text, text, subject)
    return document


def _line_of_comment(text: str) -> int | None:
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        if isinstance(error, json.JSONDecodeError) and text.startswith(("//", "/*"), error.pos):
            return error.lineno
    return None


def _definition(content: object) -> Definition:
    top = _table(content, "the definition")
    if ("workflow" in top) == ("ensemble" in top):
        raise BadRequest("it must have either `workflow` or `ensemble`")
    models = {_name(key): _member(key, each) for key, each in _table(top.get("models"), "models").items()}
    functions = {key: _function(key, each) for key, each in _table(top.get("functions"), "functions").items()}
    ensemble, steps = None, {}
    if "ensemble" in top:
        ensemble = _ensemble(_table(top["ensemble"], "ensemble"), tuple(models))
    else:
        steps = _Compiler(_table(top["workflow"], "workflow"), models, functions).steps
    called = {each.callee for each in steps.values() if each.kind is Kind.MODEL}
    version = top.get("version")
    return Definition(
        name=None if top.get("name") is None else _name(top["name"]),
        version=None if version is None else _checked("version", parsers.version, version),
        models=models,
        functions=functions,
        steps=steps and _needed(steps),
        ensemble=ensemble,
        external_models=frozenset(ensemble.members if ensemble else called).difference(models),
    )


def _table(value: object, what: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
        raise BadRequest(f"{what} must be an object with text keys")
    return {str(key): each for key, each in value.items()}


def _checked(what: str, parser: parsers.Parser[Any], value: object) -> Any:
    if isinstance(value, list | dict):
        raise BadRequest(f"{what} must be a single value")
    return parsers.checked(parser, value, what)


def _name(value: object) -> str:
    if not NAME.fullmatch(name := _checked("a name", parsers.text, value)):
        raise BadRequest(f"the name {name!r:.80} must match {NAME.pattern}")
    return str(name)


def _member(alias: str, value: object) -> Member:
    settings = {"url": value} if isinstance(value, str) else dict(_table(value, f"model {alias}"))
    url = settings.pop("url", None) or settings.pop("modelUrl", None)
    if any(isinstance(each, list | dict) for each in settings.values()):
        raise BadRequest(f"each setting of model {alias} must be a single value")
    return Member(_checked(f"the url of model {alias}", parsers.text, url), settings)


def _function(alias: str, value: object) -> str:
    reference = str(_checked(f"function {alias}", parsers.text, value))
    module, _, attribute = reference.rpartition(":")
    if not module or not attribute.isidentifier():
        raise BadRequest(f"function {alias} must be MODULE:FUNCTION or FILE.py:FUNCTION, not {value!r:.80}")
    return reference


def _ensemble(table: dict[str, Any], aliases: tuple[str, ...]) -> Ensemble:
    options = dict(table)
    members = options.pop("members", list(aliases))
    if not isinstance(members, list) or not members:
        raise BadRequest("an ensemble needs `models`, or a list of `members`")
    if unknown := options.keys() - _ENSEMBLE_FIELDS.keys():
        known = ", ".join(["members", *_ENSEMBLE_FIELDS])
        raise BadRequest(f"an ensemble has no field {min(unknown)!r:.80}; it has {known}")
    checked = {key: _checked(key, _ENSEMBLE_FIELDS[key], each) for key, each in options.items()}
    return Ensemble(tuple(dict.fromkeys(map(_name, members))), **checked)


class _Compiler:
    """Flattens nested calls, so that each call is one step."""

    def __init__(
        self, table: dict[str, Any], models: Mapping[str, object], functions: Mapping[str, object]
    ) -> None:
        if OUT not in table:
            raise BadRequest("it has no step named `out`")
        if IN in table:
            raise BadRequest("`in` is the request, and cannot name a step")
        self.steps: dict[str, Step] = {}
        self._table = table
        self._kinds = (
            {"id": Kind.IDENTITY, "ensemble": Kind.MERGE, "functionsApply": Kind.LIST}
            | dict.fromkeys(functions, Kind.FUNCTION)
            | dict.fromkeys(models, Kind.MODEL)
        )
        for name, call in table.items():
            self.steps[name] = self._step(name, ["id", call] if isinstance(call, str) else call)

    def _step(self, name: str, call: object) -> Step:
        match call:
            case [str(callee), list(callees), source] if self._kinds.get(callee) is Kind.LIST:
                shared = self._argument(name, source)
                keys = [self._nest(self._call(name, each, (shared,))) for each in callees]
                return Step(name, Kind.LIST, callee, tuple(keys))
            case [callee, *arguments]:
                return self._call(name, callee, tuple(self._argument(name, each) for each in arguments))
        raise BadRequest(f"step {name} must be a list: [callee, argument, ...]")

    def _call(self, name: str, callee: object, arguments: tuple[str, ...]) -> Step:
        if not isinstance(callee, str):
            raise BadRequest(f"step {name} must start with the name of a model or function")
        step = Step(name, self._kinds.get(callee, Kind.MODEL), callee, arguments)
        if step.kind is Kind.LIST:
            raise BadRequest(f"{step} takes a list of callees and one input")
        if callee not in self._kinds and not NAME.fullmatch(callee):
            raise BadRequest(f"step {name} calls {callee!r:.80}, which is unknown")
        if step.kind is not Kind.FUNCTION and len(arguments) != 1:
            hint = "" if callee in self._kinds else f", as {callee} is not among its functions"
            raise BadRequest(f"{step} takes one argument, not {len(arguments)}{hint}")
        return step

    def _argument(self, name: str, argument: object) -> str:
        if not isinstance(argument, str):
            return self._nest(self._step(name, argument))
        if argument != IN and argument not in self._table:
            raise BadRequest(f"step {name} uses {argument!r:.80}, which is neither a step nor `in`")
        return argument

    def _nest(self, step: Step) -> str:
        if len(self.steps) >= _MAX_STEPS:
            raise BadRequest(f"it has more than {_MAX_STEPS} steps")
        key = f"{step.name}#{len(self.steps)}"
        while key in self._table or key in self.steps:
            key += "#"
        self.steps[key] = step
        return key


def _needed(steps: dict[str, Step]) -> dict[str, Step]:
    try:
        order = list(graphlib.TopologicalSorter({key: steps[key].arguments for key in steps}).static_order())
    except graphlib.CycleError as error:
        names = list(dict.fromkeys(steps[key].name for key in error.args[1]))
        raise BadRequest(f"its steps form a cycle: {' -> '.join([*names, names[0]])}") from None
    needed = {OUT}
    for key in reversed(order):
        if key in needed and key != IN:
            needed.update(steps[key].arguments)
    return {key: steps[key] for key in order if key in needed and key != IN}
