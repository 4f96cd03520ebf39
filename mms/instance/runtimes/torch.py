"""PyTorch modules: TorchScript, `torch.export` programs, and whole modules that were pickled."""

import contextlib
import inspect
import itertools
import json
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from mms.core.errors import Error, InvalidArgument
from mms.core.signature import DEFAULT_SIGNATURE, Signature, Tensor, Tensors, TensorSpec
from mms.instance import gpu
from mms.instance.runtimes.library import LibraryModel, to_tensor, version_notes
from mms.ipc.plan import InstanceSpec
from mms.protocols.open_inference.datatypes import DTYPES
from mms.protocols.open_inference.metadata import own_name

_OUTPUT = "output"
_MAX_GUESSED_INPUTS = 4
_NO_TENSORS = ("DictType", "ListType", "TupleType", "StringType", "ClassType")
_WANTS_OTHER_TYPE = re.compile(r"long|bool|not implemented for", re.IGNORECASE)


def load(path: str, spec: InstanceSpec) -> "Module":
    device, file = device_of(spec), Path(path)
    names = zipfile.ZipFile(file).namelist() if zipfile.is_zipfile(file) else []
    with warnings.catch_warnings(action="ignore"):
        if any(each.endswith("/constants.pkl") for each in names):
            module = torch.jit.load(file, device).eval()
            arguments = module.forward.schema.arguments[1:]
            _require_tensors(arguments)
            optional = {each.name: each.has_default_value() for each in arguments}
            return Module(module, device, optional, _declared(spec.plan.tensor_config, [*optional]))
        if any(each.endswith(("/archive_format", "serialized_exported_program.json")) for each in names):
            return _load_exported(file, device, names)
        module = torch.load(file, device, weights_only=False)
    if not isinstance(module, torch.nn.Module):
        raise Error(
            f"{file.name} holds a {type(module).__name__}, such as weights alone. Save the model"
            " with torch.export.save or torch.jit.save, or add a handler that builds it"
        )
    parameters = inspect.signature(module.forward).parameters.values()
    named = (each for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)
    return Module(module.eval(), device, {each.name: each.default is not each.empty for each in named})


def _require_tensors(arguments: list[Any]) -> None:
    for each in arguments:
        if each.type.kind() in _NO_TENSORS and not each.has_default_value():
            raise Error(
                f"the argument {each.name} of forward is a {each.type.annotation_str}, and a request"
                " can give only tensors and numbers; serve the model with a handler"
            )


def _declared(config: dict[str, Any], names: list[str]) -> dict[str, Any] | None:
    """Triton's configuration gives TorchScript the types that it lacks. Its shapes are checked elsewhere."""
    inputs = config.get("input", [])
    types = {
        own_name(each["name"], names, inputs): DTYPES.get(each.get("data_type", "").removeprefix("TYPE_"), "")
        for each in inputs
    }
    if not all(hasattr(torch, types.get(name, "")) for name in names):
        return None
    return {name: SimpleNamespace(dtype=getattr(torch, types[name]), shape=None) for name in names}


def device_of(spec: InstanceSpec) -> str:
    if spec.device.is_gpu and torch.cuda.is_available():
        return "cuda"
    gpu.fall_back_to_cpu(spec.device, f"PyTorch {torch.__version__} cannot start CUDA")
    return "cpu"


def _load_exported(file: Path, device: str, names: list[str]) -> "Module":
    described = next((each for each in names if each.endswith("/models/model.json")), None)
    saved = json.loads(zipfile.ZipFile(file).read(described)).get("torch_version") if described else None
    notes = version_notes("torch", saved, torch.__version__)
    try:
        with file.open("rb") as opened:  # Given a path, it insists on the suffix .pt2.
            program = torch.export.load(opened)
    except (RuntimeError, KeyError) as error:
        raise Error(". ".join([*notes, f"PyTorch cannot load {file.name}: {error}"])) from None
    if device != "cpu":
        from torch.export.passes import move_to_device_pass

        program = move_to_device_pass(program, device)
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    examples = {name: examples.get(name) for name in program.graph_signature.user_inputs}
    if not all(isinstance(each, torch.Tensor) for each in examples.values()):
        raise Error("only a program whose inputs are all tensors can be served; use a Python handler")
    layout = program.call_spec.in_spec
    runnable = program.module()

    def call(**inputs: Any) -> Any:
        arguments, keywords = layout.unflatten([inputs[name] for name in examples])
        return runnable(*arguments, **keywords)

    model = Module(call, device, dict.fromkeys(examples, False), examples)
    model.notes += notes
    return model


class Module(LibraryModel):
    """`arguments` says for each name whether it has a default. `examples` declare their types."""

    def __init__(
        self, module: Any, device: str, arguments: dict[str, bool], examples: dict[str, Any] | None = None
    ) -> None:
        super().__init__()
        self._module, self._device = module, device
        if examples:
            self._types = {name: each.dtype for name, each in examples.items()}
            specs = {name: _spec_of(each) for name, each in examples.items()}
        else:
            held = itertools.chain(module.parameters(), module.buffers())
            weights = next((each.dtype for each in held if each.is_floating_point()), torch.float32)
            self._types = dict.fromkeys(arguments, weights)
            specs = dict.fromkeys(arguments, TensorSpec("float64", None))  # This holds indices exactly too.
        self._is_typed = bool(examples)
        inputs = {name: specs[name] for name, has_default in arguments.items() if not has_default}
        optional = {name: spec for name, spec in specs.items() if name not in inputs}
        outputs = {_OUTPUT: TensorSpec("float32", None)}
        self.signatures = {
            DEFAULT_SIGNATURE: Signature(DEFAULT_SIGNATURE, inputs, outputs, optional=optional)
        }

    def run(self, signature: str, inputs: Tensors, deadline: float | None, outputs: Sequence[str]) -> Tensors:
        if text := [name for name, each in inputs.items() if each.dtype.hasobject]:
            raise InvalidArgument(f"Input {text[0]} must be numbers")
        with self.calling(RuntimeError, AssertionError, torch.jit.Error), torch.no_grad():
            try:
                result = self._call_exactly(inputs)
            except (RuntimeError, IndexError) as error:
                result = self._call_with_other_types(inputs, error)
        return dict(_flattened(_OUTPUT, result))

    def _call(self, inputs: Tensors, types: Mapping[str, Any]) -> Any:
        tensors = {
            name: torch.tensor(each, dtype=types[name], device=self._device) for name, each in inputs.items()
        }
        return self._module(**tensors)

    def _call_exactly(self, inputs: Tensors) -> Any:
        """Whole numbers that a float would round are most likely ids, so double precision is tried first."""
        if not self._is_typed and (
            ids := [name for name, each in inputs.items() if _are_large_integers(each)]
        ):
            with contextlib.suppress(RuntimeError):
                return self._call(inputs, self._types | dict.fromkeys(ids, torch.float64))
        return self._call(inputs, self._types)

    def _call_with_other_types(self, inputs: Tensors, error: Exception) -> Any:
        """TorchScript does not declare its types, so inputs that may be indices or masks are tried so."""
        whole = [name for name, each in inputs.items() if (each == np.trunc(each)).all()]
        if (
            self._is_typed
            or not _WANTS_OTHER_TYPE.search(_cause_of(error))
            or len(whole) > _MAX_GUESSED_INPUTS
        ):
            raise error
        bits = [name for name in whole if np.isin(inputs[name], (0, 1)).all()]
        choices = [[self._types[name], torch.int64, *[torch.bool] * (name in bits)] for name in whole]
        for chosen in sorted(itertools.product(*choices), key=lambda each: each.count(torch.bool))[1:]:
            types = self._types | dict(zip(whole, chosen, strict=True))
            try:
                result = self._call(inputs, types)
            except (RuntimeError, IndexError) as later:
                if torch.bool not in chosen and not _WANTS_OTHER_TYPE.search(_cause_of(later)):
                    error = later
                continue
            doubtful = [each for each in bits if types[each] == torch.int64]
            for count in range(len(doubtful)):  # In `a | b`, one mask alone would become integers again.
                for masks in itertools.combinations(doubtful, count + 1):
                    self._require_one_reading(masks, inputs, types, result)
            return result
        raise error

    def _require_one_reading(
        self, masks: Sequence[str], inputs: Tensors, types: dict[str, Any], result: Any
    ) -> None:
        """`x[keep]` and `~pad` run on both integers and booleans, and mean other things."""
        try:
            as_mask = self._call(inputs, types | dict.fromkeys(masks, torch.bool))
        except (RuntimeError, IndexError, torch.jit.Error):
            return
        one, other = (dict(_flattened(_OUTPUT, each)) for each in (result, as_mask))
        if not all(np.array_equal(one[key], other[key], one[key].dtype.kind == "f") for key in one):
            raise InvalidArgument(
                f"Input {masks[0]} may be indices or a mask, and the answers differ. Save the model with"
                " torch.export, or as TorchScript in 1/model.pt with its types in config.pbtxt"
            )


def _cause_of(error: Exception) -> str:
    """TorchScript puts a traceback with the module's source before it."""
    return str(error).rpartition("\nRuntimeError: ")[2]


def _are_large_integers(tensor: Tensor) -> bool:
    return bool(2**24 < np.abs(tensor).max(initial=0) < 2**63 and (tensor == np.trunc(tensor)).all())


def _spec_of(example: Any) -> TensorSpec:
    dtype = str(example.dtype).removeprefix("torch.")
    shape = example.shape and tuple(size if isinstance(size, int) else -1 for size in example.shape)
    return TensorSpec(
        "float32" if dtype in ("float16", "bfloat16") else dtype, None if shape is None else tuple(shape)
    )


def _flattened(name: str, result: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(result, Mapping):
        for key, each in result.items():
            yield from _flattened(str(key) if name == _OUTPUT else f"{name}_{key}", each)
    elif isinstance(result, tuple | list):
        for place, each in enumerate(result):
            yield from _flattened(f"{name}_{place}", each)
    elif isinstance(result, torch.Tensor):
        is_half = result.dtype in (torch.float16, torch.bfloat16)
        yield name, to_tensor((result.float() if is_half else result).detach().cpu().numpy())
    elif result is not None:
        yield name, to_tensor(result)
