"""One loaded version of a model."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from mms.core.errors import Code, InvalidArgument, StatusError
from mms.core.signature import Signature, Tensors, TensorSpec
from mms.engine import saved_model
from mms.engine.options import Options
from mms.engine.protos import meta_graph_pb2
from mms.engine.session import Call, Session
from mms.engine.tensor_proto import to_array, type_name
from mms.tensors.batching import Batcher

Runner = Callable[[Tensors, float | None], Tensors]


class Servable:
    """Safe to use from many threads. It works for as long as it is referenced, even after an unload."""

    def __init__(self, name: str, version: int, path: str, options: Options) -> None:
        """Load the SavedModel in `path`. Raises StatusError."""
        self.name = name
        self.version = version
        summary = saved_model.examine(path, options.tags)
        self.definitions = summary.signatures  # a SignatureDefMap
        self.signatures = {
            key: Signature(key, _specs(definition.inputs), _specs(definition.outputs))
            for key, definition in self.definitions.signature_def.items()
            if key != saved_model.INIT_SIGNATURE
        }
        self.session = Session(path, options, small=summary.small)
        self._batching = options.batching
        self._runners: dict[tuple[str, frozenset[str] | None], Runner] = {}

    def run(
        self,
        signature_name: str,
        inputs: Tensors,
        deadline: float | None = None,
        outputs: Sequence[str] | None = None,
    ) -> Tensors:
        """Compute the named outputs, or all of them. Raises StatusError.

        Inputs must have the graph's types, but declared shapes are not checked. The signature's defaults
        stand in for missing inputs. `deadline` is a `time.monotonic()` value.
        """
        signature = self.signatures.get(signature_name)
        if signature is None:
            raise InvalidArgument(f'Serving signature name: "{signature_name}" not found in signature def')
        if inputs.keys() != signature.inputs.keys():
            inputs = self._with_defaults(signature, inputs)
        key = (signature_name, frozenset(outputs) if outputs else None)
        runner = self._runners.get(key) or self._runners.setdefault(key, self._runner(signature, outputs))
        return runner(inputs, deadline)

    def _with_defaults(self, signature: Signature, inputs: Tensors) -> Tensors:
        expected = _braced(signature.inputs)
        if extra := inputs.keys() - signature.inputs.keys():
            raise InvalidArgument(
                f"input tensor alias not found in signature: {min(extra)}. "
                f"Inputs expected to be in the set {expected}."
            )
        defaults = self.definitions.signature_def[signature.name].defaults
        absent = signature.inputs.keys() - inputs.keys()
        if missing := absent.difference(defaults):
            raise InvalidArgument(
                f"input size does not match signature: expected {expected}, "
                f"missing but required: {_braced(missing)}."
            )
        return inputs | {alias: to_array(defaults[alias]) for alias in absent}

    def _runner(self, signature: Signature, outputs: Sequence[str] | None) -> Runner:
        if unknown := set(outputs or ()) - signature.outputs.keys():
            raise InvalidArgument(
                f"output tensor alias not found in signature: {min(unknown)}. "
                f"Outputs expected to be in the set {_braced(signature.outputs)}."
            )
        definition = self.definitions.signature_def[signature.name]
        call = Call(
            self.session,
            _tensor_names(definition.inputs, signature.inputs),
            _tensor_names(definition.outputs, outputs or signature.outputs),
        )
        if self._batching is None or not signature.inputs:
            return call.run
        return Batcher(self._batching, call.run).submit


def _specs(tensors: Mapping[str, meta_graph_pb2.TensorInfo]) -> dict[str, TensorSpec]:
    return {
        alias: TensorSpec(
            type_name(info.dtype),
            None if info.tensor_shape.unknown_rank else tuple(dim.size for dim in info.tensor_shape.dim),
        )
        for alias, info in sorted(tensors.items())
    }


def _tensor_names(
    tensors: Mapping[str, meta_graph_pb2.TensorInfo], aliases: Collection[str]
) -> dict[str, str]:
    for alias in aliases:
        if tensors[alias].WhichOneof("encoding") in ("coo_sparse", "composite_tensor"):
            raise StatusError(
                Code.UNIMPLEMENTED, f"{alias} is sparse or ragged, and only dense tensors can be served"
            )
    return {alias: tensors[alias].name for alias in aliases}


def _braced(names: Iterable[str]) -> str:
    return "{" + ",".join(sorted(names)) + "}"
