"""Reads a SavedModel's graph before TensorFlow does, to say plainly why it cannot be served."""

import importlib.util
import logging
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from google.protobuf import message, text_format

from mms.core.errors import Code, StatusError
from mms.engine import capi
from mms.engine.flags import TFLITE
from mms.engine.graph import Behaviour, behaviours, called_by, is_unbounded, node_name, reachable
from mms.protocols.tf_serving.protos import get_model_metadata_pb2, meta_graph_pb2, saved_model_pb2

log = logging.getLogger(__name__)

INIT_SIGNATURE = "__saved_model_init_op"

# Above this many nodes, running branches in parallel is worth the hand-over to other threads.
_SMALL_NODES = 1000
_OP_PACKAGES = (
    "tensorflow_text",
    "tensorflow_decision_forests",
    "tensorflow_addons",
    "tensorflow_io",
    "tensorflow_compression",
    "struct2tensor",
    "scann",
)


class Examined(NamedTuple):
    definitions: get_model_metadata_pb2.SignatureDefMap
    behaviours: dict[str, Behaviour]
    is_small: bool  # It has few nodes, and none that loops or waits.


def examine(path: str, tags: set[str]) -> Examined:
    """Check the model in this folder and register the ops that it needs. Raises StatusError."""
    meta_graph = _meta_graph(Path(path), tags)
    graph = meta_graph.graph_def
    ops = Counter(node.op for node in graph.node)
    for function in graph.library.function:
        ops.update(node.op for node in function.node_def)
    _require_ops(meta_graph, set(ops) - {function.signature.name for function in graph.library.function})
    _require_variables(meta_graph, Path(path))
    # They are copied, because any part of a message keeps all of it in memory.
    signatures = get_model_metadata_pb2.SignatureDefMap()
    for name, signature in meta_graph.signature_def.items():
        signatures.signature_def[name].CopyFrom(signature)
    return Examined(signatures, behaviours(meta_graph), ops.total() <= _SMALL_NODES and not is_unbounded(ops))


def _meta_graph(folder: Path, tags: set[str]) -> meta_graph_pb2.MetaGraphDef:
    file = next(filter(os.path.exists, (folder / "saved_model.pb", folder / "saved_model.pbtxt")), None)
    if file is None:
        if (folder / "model.tflite").exists():
            raise StatusError(Code.UNIMPLEMENTED, f"{folder} holds a model.tflite. {TFLITE}")
        raise StatusError(Code.NOT_FOUND, f"Could not find SavedModel .pb or .pbtxt in {folder}")
    model = saved_model_pb2.SavedModel()
    try:
        if file.suffix == ".pb":
            model.ParseFromString(file.read_bytes())
        else:
            text_format.Parse(file.read_bytes(), model)
    except OSError as error:
        raise StatusError(Code.FAILED_PRECONDITION, f"Cannot read {file}: {error.strerror}") from None
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError):
        model.Clear()
    if not model.meta_graphs:
        raise StatusError(
            Code.DATA_LOSS,
            f"Can't parse {file} ({file.stat().st_size} bytes): it is truncated, corrupt or not a SavedModel",
        )
    for meta_graph in model.meta_graphs:
        if set(meta_graph.meta_info_def.tags) == tags:
            return meta_graph
    found = [sorted(meta_graph.meta_info_def.tags) for meta_graph in model.meta_graphs]
    raise StatusError(
        Code.NOT_FOUND,
        f"Could not find meta graph def matching supplied tags {sorted(tags)} in {file}; it has {found}",
    )


def _require_ops(meta_graph: meta_graph_pb2.MetaGraphDef, ops: set[str]) -> None:
    missing = capi.unregistered(ops)
    if not missing:
        return
    # Functions that nothing calls, such as those for training, may use any op.
    missing &= _ops_in_use(meta_graph)
    failures = []
    for library in _op_libraries():
        if not missing:
            return
        try:
            # Only a library that mentions an op can define it, and loading the others costs memory.
            content = library.read_bytes()
            if any(op.encode() in content for op in missing):
                capi.checked(capi.library().TF_LoadLibrary, os.fsencode(library))
                log.info("Loaded ops from %s", library)
        except (OSError, StatusError) as error:
            failures.append(f" {library} did not load: {error}")
        missing = capi.unregistered(missing)
    if missing:
        raise StatusError(
            Code.NOT_FOUND,
            f"Op type not registered: {', '.join(sorted(missing))}. Install the package that defines it, "
            f"such as tensorflow-text or tensorflow-decision-forests, built for TensorFlow {capi.version()}."
            + "".join(failures),
        )


def _op_libraries() -> Iterable[Path]:
    importlib.invalidate_caches()  # A model's requirements may have been installed a moment ago.
    for package in _OP_PACKAGES:
        spec = importlib.util.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            yield from sorted(Path(folder).rglob("*.so"))


def _ops_in_use(meta_graph: meta_graph_pb2.MetaGraphDef) -> set[str]:
    bodies = {
        function.signature.name: function.node_def for function in meta_graph.graph_def.library.function
    }
    bodies[""] = meta_graph.graph_def.node

    def used_by(name: str) -> Iterable[str]:
        for node in bodies.get(name, ()):
            yield node.op
            yield from called_by(node)

    return reachable([""], used_by)


def _require_variables(meta_graph: meta_graph_pb2.MetaGraphDef, folder: Path) -> None:
    """Refuse a TF 2 export that reads variables which nothing restores: every request would fail."""
    if not meta_graph.HasField("object_graph_def"):
        return
    nodes = {node.name: node for node in meta_graph.graph_def.node}

    def inputs_of(name: str) -> Iterable[str]:
        return map(node_name, nodes[name].input) if name in nodes else ()

    def variables_behind(tensors: Iterable[str]) -> set[str]:
        behind = (nodes[name] for name in reachable(map(node_name, tensors), inputs_of) if name in nodes)
        return {
            node.attr["shared_name"].s.decode(errors="replace") for node in behind if node.op == "VarHandleOp"
        }

    setup = [meta_graph.saver_def.restore_op_name]
    served: list[str] = []
    for name, signature in meta_graph.signature_def.items():
        (setup if name == INIT_SIGNATURE else served).extend(
            output.name for output in signature.outputs.values()
        )
    needed, index = variables_behind(served), folder / "variables" / "variables.index"
    if needed and not os.path.exists(index):  # TensorFlow would take it for a model without variables.
        raise StatusError(Code.NOT_FOUND, f"The model's weights are missing: there is no {index}")
    if lost := sorted(needed - variables_behind(setup)):
        raise StatusError(
            Code.FAILED_PRECONDITION,
            f"The model reads variables that were not saved with it ({', '.join(lost[:3])}). "
            "This happens when a Keras 3 model goes through tf.saved_model.save(): "
            "save it with model.export(path) instead.",
        )
