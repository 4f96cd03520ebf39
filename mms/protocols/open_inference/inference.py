"""One inference, apart from its transport."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mms.core.errors import Error, InvalidArgument
from mms.core.signature import DEFAULT_SIGNATURE, TABLE_INPUT, Tensor, Tensors
from mms.ipc.messages import Request
from mms.payloads import arrays
from mms.protocols import invoke
from mms.protocols.open_inference import metadata
from mms.tensors import tables
from mms.tensors.json_parsing import parse
from mms.tensors.model_set import ModelSet

_KSERVE_OUTPUT = "output-0"


class Input(NamedTuple):
    name: str
    tensor: Tensor
    parameters: Mapping[str, Any]


class Output(NamedTuple):
    name: str
    parameters: Mapping[str, Any]


def refuse_shared_memory(name: str, parameters: Mapping[str, Any]) -> None:
    if "shared_memory_region" in parameters:
        raise InvalidArgument(f"{name} is in shared memory, which this server does not use. Send its data")


class Inference:
    def __init__(self, models: ModelSet, name: str, request: Request, parameters: Mapping[str, Any]) -> None:
        metadata.require_followable(models)
        self._models, self._deadline, self._config = models, request.deadline, models.config
        self._servable = servable = metadata.find(models, name, request.version)
        self._content_type = parameters.get("content_type")
        self.version = models.version or str(servable.version)
        self.signature = servable.invoke_signature(
            str(parameters.get("signature_name") or models.default_signature)
        )

    def run(self, inputs: Sequence[Input], wanted: Sequence[Output]) -> Tensors:
        """With no `wanted` outputs, it gives all that the signature has."""
        signature, given = self.signature, {each.name: each for each in inputs}
        names = [each.name for each in wanted]
        if len(given) < len(inputs) or len(set(names)) < len(names):
            raise InvalidArgument("The request names an input or an output twice")
        if signature.columns is None:
            results = self._run_graph(self._tensors(given), names)
        else:
            results = self._run_table(tables.to_tensors(self._table(inputs), signature), names)
        for name, parameters in wanted:
            refuse_shared_memory(name, parameters)
            if count := parameters.get("classification"):
                results[name] = self._classes(name, results[name], count)
        return results

    def _tensors(self, given: dict[str, Input]) -> Tensors:
        signature = self.signature
        specs = signature.inputs | signature.optional if signature.optional else signature.inputs
        tensors = {}
        for name, (_, tensor, parameters) in given.items():
            is_lone = len(given) == len(signature.inputs) == 1 and name not in specs
            own = (
                next(iter(signature.inputs))
                if is_lone
                else metadata.own_name(name, specs, self._config.get("input", ()))
            )
            if not (spec := specs.get(own)):
                raise InvalidArgument(
                    f"The model has no input {name!r:.80}. Its inputs are {', '.join(specs)}"
                )
            if self._config:
                tensor = self._as_configured(name, tensor)
            if tensor.dtype.hasobject and spec.dtype == "string":
                tensor = _decoded(name, tensor, parameters)
            else:
                tensor = arrays.cast(arrays.widen(tensor), name, spec.dtype)
            if tensor.shape[1:] == (1,) and spec.shape == (-1,):  # MLServer's codecs pad a vector so.
                tensor = tensor[:, 0]
            tensors[own] = tensor
        if missing := signature.inputs.keys() - tensors.keys() - signature.defaults.keys():
            raise InvalidArgument(f"Missing named input: {min(missing)}. The inputs are {', '.join(specs)}")
        return tensors

    def _as_configured(self, name: str, tensor: Tensor) -> Tensor:
        if (limit := self._config.get("max_batch_size")) and tensor.ndim and len(tensor) > limit:
            raise InvalidArgument(f"Input {name} has {len(tensor)} rows, and max_batch_size is {limit}")
        declared: dict[str, Any] = next((each for each in self._config["input"] if each["name"] == name), {})
        return self._reshaped(name, tensor, declared["reshape"]["shape"]) if "reshape" in declared else tensor

    def _reshaped(self, name: str, tensor: Tensor, dims: list[int]) -> Tensor:
        batch = tensor.shape[:1] if self._config["max_batch_size"] else ()
        try:
            return tensor.reshape(*batch, *dims) if batch or dims else tensor.reshape(())
        except ValueError:
            raise InvalidArgument(
                f"{name} has the shape {list(tensor.shape)}, which does not fit {dims}"
            ) from None

    def _run_graph(self, tensors: Tensors, names: list[str]) -> Tensors:
        if not (names or self._config):
            return invoke.run_checked(self._servable, self.signature, tensors, self._deadline)
        declared = {each["name"]: each for each in self._config.get("output", ())}
        names = names or list(declared)
        # A library's model shows its outputs only by running, so only a graph computes a part of them.
        some = names if self.signature.outputs.keys() >= set(names) else ()
        results = invoke.run_checked(self._servable, self.signature, tensors, self._deadline, some)
        if not names:
            return dict(results)
        chosen = _chosen(results, names, [*declared.values()])
        for name in chosen.keys() & declared.keys():
            if "reshape" in declared[name]:
                chosen[name] = self._reshaped(name, chosen[name], declared[name]["dims"])
        return chosen

    def _run_table(self, tensors: Tensors, names: list[str]) -> Tensors:
        servable, default = self._servable, self.signature.name
        if not (methods := metadata.methods_of(servable)):
            return self._run_graph(tensors, names)
        default = methods[0] if default == DEFAULT_SIGNATURE else default
        results = {}
        for name in names or [default]:
            if (method := default if name == _KSERVE_OUTPUT else name) not in methods:
                raise _no_output(name, methods)
            # The default signature is the first method, and its calls are batched with the other routes'.
            run = servable.runner(DEFAULT_SIGNATURE if method == methods[0] else method)
            outputs = run(tensors, self._deadline)
            result = outputs["probabilities" if "probabilities" in outputs else "predictions"]
            results[name] = result[:, None] if result.ndim == 1 and name != _KSERVE_OUTPUT else result
        return results

    def _table(self, inputs: Sequence[Input]) -> tables.Table:
        if not inputs or not all(each.tensor.size and each.tensor.ndim <= 2 for each in inputs):
            raise InvalidArgument(
                "The model takes one matrix, or an input for each column, with at least one row"
            )
        first, known = inputs[0], self.signature.columns or ()
        is_matrix = len(inputs) == 1 and self._content_type != "pd" and first.name not in known
        if is_matrix:
            matrix, spec = (
                _decoded(first.name, first.tensor, first.parameters),
                self.signature.inputs.get(TABLE_INPUT),
            )
            is_column = len(known) == 1 or (spec and spec.shape == (-1, 1))
            rows = matrix.reshape(-1, 1) if is_column and matrix.ndim < 2 else np.atleast_2d(matrix)
            return tables.Table(None, rows.T.tolist())
        if any(
            each.tensor.shape[1:] not in ((), (1,)) or each.tensor.size != first.tensor.size
            for each in inputs
        ):
            raise InvalidArgument("Each column must have the shape [N] or [N, 1], with the same N")
        return tables.Table([each.name for each in inputs], list(map(_column, inputs)))

    def _classes(self, name: str, scores: Tensor, count: Any) -> Tensor:
        if type(count) is not int or count < 0 or scores.dtype.kind not in "iuf" or not scores.size:
            raise InvalidArgument(f"The classification of {name} needs a count, and an output of numbers")
        has_rows = (
            metadata.config(self._models, self._servable, self.signature)["max_batch_size"] and scores.ndim
        )
        rows, labels = (
            scores.reshape(len(scores) if has_rows else 1, -1),
            self._config.get("labels", {}).get(name, ()),
        )
        best = np.argsort(-rows.astype(np.float64), axis=1, kind="stable")[:, :count]
        form = "%f:%d" if scores.dtype.kind == "f" else "%d:%d"
        texts = [
            (form % (row[place], place) + (f":{labels[place]}" if place < len(labels) else "")).encode()
            for row, places in zip(rows, best.tolist(), strict=True)
            for place in places
        ]
        return np.array(texts, object).reshape(best.shape if has_rows else -1)


def _chosen(results: Tensors, names: list[str], declared: Sequence[dict[str, Any]]) -> Tensors:
    own = {each: metadata.own_name(each, results, declared) for each in names}
    if unknown := [each for each in names if own[each] not in results]:
        raise _no_output(unknown[0], list(results))
    return {each: results[own[each]] for each in names}


def _no_output(name: str, known: Sequence[str]) -> Error:
    return InvalidArgument(f"The model has no output {name!r:.80}. Its outputs are {', '.join(known)}")


def _decoded(name: str, tensor: Tensor, parameters: Mapping[str, Any]) -> Tensor:
    if parameters.get("content_type") != "base64" or not tensor.dtype.hasobject:
        return tensor
    try:
        items = [base64.b64decode(each, validate=True) for each in tensor.flat]
    except ValueError as error:
        raise InvalidArgument(f"Input {name} is not base64: {error}") from None
    return np.fromiter(items, object, len(items)).reshape(tensor.shape)


def _column(column: Input) -> list[Any]:
    values: list[Any] = arrays.widen(_decoded(*column)).ravel().tolist()
    is_json = column.parameters.get("content_type") == "pd_json" and column.tensor.dtype.hasobject
    return list(map(parse, values)) if is_json else values
