"""What each signature of a SavedModel runs."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from mms.protocols.tf_serving.protos import meta_graph_pb2

_CALLBACKS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_CALLERS = ("Call", "If", "Case", "While", "For", "Function", "Dataset", "Defun", "Xla", "Gradient")
# An op whose name starts with one of these changes what later calls see.
_WRITES = (
    *(
        "Assign",
        "Scatter",
        "ResourceScatter",
        "ResourceStridedSliceAssign",
        "StridedSliceAssign",
        "CountUpTo",
    ),
    *("Apply", "SparseApply", "ResourceApply", "ResourceSparseApply", "ResourceCountUpTo", "RngReadAndSkip"),
    *(
        "LookupTableInsert",
        "LookupTableRemove",
        "LookupTableImport",
        "Queue",
        "Iterator",
        "WriteFile",
        "Save",
    ),
)
# An op with one of these in its name can loop or wait for ever, and so needs TensorFlow's timeout.
_UNBOUNDED = ("While", "NextIteration", "Queue", "Dataset", "Iterator", "Barrier", "Stage", "Mutex")


class Behaviour(NamedTuple):
    write: str | None  # This is an op by which it changes the model's state.
    callback: str | None  # This is an op by which it needs the Python process that exported it.
    is_unbounded: bool
    omissible: frozenset[str]  # The graph has a default for these inputs.


def behaviours(meta_graph: meta_graph_pb2.MetaGraphDef) -> dict[str, Behaviour]:
    nodes = {node.name: node for node in meta_graph.graph_def.node}
    bodies = {each.signature.name: each.node_def for each in meta_graph.graph_def.library.function}

    def ops_behind(signature: meta_graph_pb2.SignatureDef) -> set[str]:
        fed = {node_name(each.name) for each in signature.inputs.values()}

        def inputs_of(name: str) -> Iterable[str]:
            return () if name in fed or name not in nodes else map(node_name, nodes[name].input)

        def used_by(some: Iterable[Any]) -> Iterable[str]:
            return (name for node in some for name in (node.op, *called_by(node)))

        behind = reachable((node_name(each.name) for each in signature.outputs.values()), inputs_of)
        top = used_by(nodes[name] for name in behind - fed if name in nodes)
        return reachable(top, lambda name: used_by(bodies.get(name, ()))) - bodies.keys()

    found = {}
    for name, signature in meta_graph.signature_def.items():
        ops = ops_behind(signature)
        sources = {alias: nodes.get(node_name(each.name)) for alias, each in signature.inputs.items()}
        found[name] = Behaviour(
            min((op for op in ops if op.startswith(_WRITES) and op != "ScatterNd"), default=None),
            min(ops & _CALLBACKS, default=None),
            is_unbounded(ops),
            frozenset(
                alias for alias, node in sources.items() if node and node.op == "PlaceholderWithDefault"
            ),
        )
    return found


def is_unbounded(ops: Iterable[str]) -> bool:
    return any(part in op for op in ops for part in _UNBOUNDED)


def called_by(node: Any) -> Iterable[str]:
    """The functions that a node's attributes name."""
    if not any(part in node.op for part in _CALLERS):  # Reading every attribute would slow large loads.
        return ()
    return (function.name for each in node.attr.values() for function in (each.func, *each.list.func))


def node_name(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def reachable(roots: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    seen = set(roots)
    pending = list(seen)
    while pending:
        found = set(neighbours(pending.pop())) - seen
        seen |= found
        pending += found
    return seen
