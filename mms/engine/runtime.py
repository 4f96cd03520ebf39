"""A SavedModel as a runtime."""

import functools
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from google.protobuf import json_format

from mms.core.errors import Code, StatusError
from mms.core.signature import Signature, Tensors, TensorSpec, callable_names
from mms.engine import capi, saved_model
from mms.engine.flags import Flags
from mms.engine.session import Call, Session
from mms.engine.warmup import warm_up
from mms.protocols.tf_serving.protos import meta_graph_pb2
from mms.protocols.tf_serving.tensor_proto import SUPPORTED, to_array, type_name
from mms.tensors.model_set import Servable
from mms.tensors.runtime import TfServingNative
from mms.tensors.trial_rows import blank_row

log = logging.getLogger(__name__)

_NO_MEMORY = re.compile(r"OOM|(?i:allocat|out of memory)")
_FULL_GPU = "Dst tensor is not initialized"  # TensorFlow gives this the code INTERNAL.
_NOT_THE_INPUTS_FAULT = re.compile(
    r"Table not initialized|No OpKernel was registered|No registered '\w+' OpKernel|only supports NHWC"
    r"|Could not find variable|use uninitialized value|You must feed a value for placeholder"
)
_NO_SIGNATURE = "it has no signature. Use model.export(), or give tf.saved_model.save signatures"
_MAX_CALLS = 256


class SavedModel(TfServingNative):
    """Inputs must have the graph's types, but their declared shapes are not checked."""

    def __init__(self, path: str, flags: Flags) -> None:
        tags = set(filter(None, flags.saved_model_tags.split(",")))
        self._definitions, self._behaviours, is_small = saved_model.examine(path, tags)
        self.checks_methods = flags.enable_signature_method_name_check
        self.signatures = {
            key: Signature(
                key,
                _specs(each.inputs),
                _specs(each.outputs),
                _defaults(each),
                self._behaviours[key].omissible.union(_defaults(each)),
            )
            for key, each in self._definitions.signature_def.items()
            if key != saved_model.INIT_SIGNATURE
        }
        self.session = Session(path, tags, flags, is_small=is_small)
        self._calls: dict[tuple[str, Sequence[str], frozenset[str] | None], Call] = {}

    @functools.cached_property
    def signature_defs(self) -> dict[str, Any]:
        described = json_format.MessageToDict(
            self._definitions, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        return dict(described["signature_def"])

    def callback(self) -> str | None:
        """Says so if every signature calls back into Python."""
        ops = [self._behaviours[name].callback for name in self.signatures]
        if not ops or not all(ops):
            return None
        return (
            f"it calls back into Python ({ops[0]}, from tf.py_function or tf.numpy_function), and"
            " a SavedModel does not hold that code. Use TensorFlow's ops, or move it to code/inference.py"
        )

    def fault(self) -> str | None:
        faults = []
        # Those that are not run come first, because they settle it at no cost.
        for name in sorted(
            callable_names(self.signatures), key=lambda each: not self._behaviours[each].write
        ):
            if not (fault := self._fault_of(name)):
                return None
            faults.append(fault)
        return self.callback() or next(iter(faults), _NO_SIGNATURE)

    def batching_obstacle(self, signature: str) -> str | None:
        write = self._behaviours[signature].write
        return write and f"a call changes the model's state ({write})"

    def run(self, signature: str, inputs: Tensors, deadline: float | None, outputs: Sequence[str]) -> Tensors:
        given = None
        if len(inputs) < len((wanted := self.signatures[signature]).inputs):
            given = frozenset(inputs := wanted.defaults | inputs)
        return (self._calls.get((signature, outputs, given)) or self._call(signature, outputs, given)).run(
            inputs, deadline
        )

    def _call(self, signature: str, outputs: Sequence[str], given: frozenset[str] | None) -> Call:
        definition = self._definitions.signature_def[signature]
        feeds = _tensor_names(definition.inputs, sorted(definition.inputs if given is None else given))
        call = Call(self.session, feeds, _tensor_names(definition.outputs, outputs))
        if len(self._calls) < _MAX_CALLS:
            self._calls[signature, outputs, given] = call
        return call

    def _fault_of(self, name: str) -> str | None:
        """TensorFlow finds some faults only as it runs, so a signature is run once if that is harmless."""
        signature, behaviour = self.signatures[name], self._behaviours[name]
        if behaviour.callback:
            return f"{name} calls back into Python ({behaviour.callback})"
        try:
            call = self._call(name, tuple(signature.outputs), None)
        except StatusError as error:
            # A request can choose its outputs, and so leave out one that cannot be served.
            return f"{name}: {error}" if len(signature.outputs) == 1 else None
        try:
            if not (behaviour.write or behaviour.is_unbounded) and (row := blank_row(signature.inputs)):
                call.run(row, None)
        except StatusError as error:
            if _NOT_THE_INPUTS_FAULT.search(error.message):
                return f"{name}: {error}"
        return None


def load(path: str, flags: Flags) -> SavedModel:
    """Load and warm up the model in a version's folder. Raises StatusError."""
    # A new thread allocates from a new arena, so a forked process leaves its parent's heap shared.
    with ThreadPoolExecutor(1, "loader") as loader:
        outcome = loader.submit(_open, path, flags).result()
    capi.trim_heap()
    if isinstance(outcome, tuple):
        raise StatusError(*outcome)
    return outcome


def _open(path: str, flags: Flags) -> SavedModel | tuple[Code, str]:
    """A failure comes back as a value, because its traceback would keep the model in memory."""
    try:
        model = SavedModel(path, flags)
        if flags.enable_model_warmup:
            warm_up(Servable("", 0, model, None), path, flags.num_request_iterations_for_warmup)
    except StatusError as error:
        if _FULL_GPU in error.message:
            return Code.RESOURCE_EXHAUSTED, error.message
        # TensorFlow also says RESOURCE_EXHAUSTED for too many open files, which freeing memory cannot cure.
        is_other = error.code is Code.RESOURCE_EXHAUSTED and not _NO_MEMORY.search(error.message)
        return Code.INTERNAL if is_other else error.code, error.message
    except MemoryError:
        return Code.RESOURCE_EXHAUSTED, f"Out of memory while loading {path}"
    except Exception as error:  # One odd model must not end the polling for all of them.
        log.exception("Unexpected failure while loading %s", path)
        return Code.INTERNAL, ascii(error)
    return model


def _defaults(definition: meta_graph_pb2.SignatureDef) -> Tensors:
    usable = (alias for alias in definition.inputs if alias in definition.defaults)
    return {
        alias: to_array(proto) for alias in usable if (proto := definition.defaults[alias]).dtype in SUPPORTED
    }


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
