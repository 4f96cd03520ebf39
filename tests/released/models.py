"""Tiny models, written here so that no change to another test's models can change a recorded reply."""

import onnx
from google.protobuf import json_format

from tests.released import protos

# The name, then for each input: its type, its shape and the output that repeats it.
ECHOES = {
    "matrix": {"x": ("float", [-1, 3], "y")},
    "vector": {"x": ("float", [-1], "y")},
    "ints": {"x": ("int64", [-1, 2], "y")},
    "bools": {"x": ("bool", [-1], "y")},
    "strings": {"x": ("string", [-1], "y")},
    "blob": {"x": ("string", [-1], "y_bytes")},
    "two": {"a": ("float", [-1], "q"), "b": ("int64", [-1], "p")},
}


def _dtype(kind):
    return f"DT_{kind.upper()}"


def _shape(sizes):
    return {"dim": [{"size": each} for each in sizes]}


def _node(name, op, *inputs, **attributes):
    return {"name": name, "op": op, "input": list(inputs), "attr": attributes}


def _placeholder(name, kind, sizes):
    return _node(name, "Placeholder", dtype={"type": _dtype(kind)}, shape={"shape": _shape(sizes)})


def _constant(name, kind, sizes, **values):
    tensor = {"dtype": _dtype(kind), "tensor_shape": _shape(sizes), **values}
    return _node(name, "Const", dtype={"type": _dtype(kind)}, value={"tensor": tensor})


def _port(name, kind, sizes):
    return {"name": f"{name}:0", "dtype": _dtype(kind), "tensor_shape": _shape(sizes)}


def _signature(method, inputs, outputs):
    return {"method_name": f"tensorflow/serving/{method}", "inputs": inputs, "outputs": outputs}


def _save_graph(file, nodes, signatures):
    schema = protos.load("tensorflow/core/protobuf/saved_model.proto").message_types_by_name["SavedModel"]
    graph = {"node": nodes, "versions": {"producer": 1000}}
    meta = {"meta_info_def": {"tags": ["serve"]}, "graph_def": graph, "signature_def": signatures}
    model = json_format.ParseDict({"meta_graphs": [meta]}, protos.message_class(schema)())
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(str(model).encode() if file.suffix == ".pbtxt" else model.SerializeToString())


def _save_onnx(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {text}'), file)


def save_adder(file, amount):
    """x + `amount` on [n], in the format that the file's name gives."""
    if file.suffix == ".onnx":
        _save_onnx(file, f"(float[N] x) => (float[N] y) <float k = {{{amount}}}> {{ y = Add(x, k) }}")
        return
    nodes = [
        _placeholder("x", "float", [-1]),
        _constant("k", "float", [], float_val=[amount]),
        _node("z", "Identity", "x", T={"type": "DT_FLOAT"}),
        _node("y", "AddV2", "x", "k", T={"type": "DT_FLOAT"}),
    ]
    x, y, z = ({name: _port(name, "float", [-1])} for name in "xyz")
    signatures = {"serving_default": _signature("predict", x, y), "same": _signature("predict", x, z)}
    _save_graph(file, nodes, signatures)


def _save_tf_echo(file, ports):
    nodes, inputs, outputs = [], {}, {}
    for name, (kind, sizes, output) in ports.items():
        # TensorFlow does not check what is fed, so the graph must, as a real model's operations would.
        check = _node(output, "EnsureShape", name, T={"type": _dtype(kind)}, shape={"shape": _shape(sizes)})
        nodes += [_placeholder(name, kind, sizes), check]
        inputs[name], outputs[output] = _port(name, kind, sizes), _port(output, kind, sizes)
    _save_graph(file, nodes, {"serving_default": _signature("predict", inputs, outputs)})


def _save_onnx_echo(file, ports):
    inputs, outputs, steps = [], [], []
    for name, (kind, sizes, output) in ports.items():
        declared = kind + str(sizes).replace("-1", "N")
        inputs.append(f"{declared} {name}")
        outputs.append(f"{declared} {output}")
        steps.append(f"{output} = Identity({name})")
    _save_onnx(file, f"({', '.join(inputs)}) => ({', '.join(outputs)}) {{ {' '.join(steps)} }}")


def _save_estimator(file, default):
    """It gives the float feature `x` as its score or value, and that number's text as its class."""
    parsing = {
        "Nsparse": {"i": 0},
        "Ndense": {"i": 1},
        "sparse_types": {"list": {}},
        "Tdense": {"list": {"type": ["DT_FLOAT"]}},
        "dense_shapes": {"list": {"shape": [_shape([1])]}},
    }
    nodes = [
        _placeholder("examples", "string", [-1]),
        _constant("names", "string", [0]),
        _constant("key", "string", [], string_val=["eA=="]),
        _constant("missing", "float", [1], float_val=[-1]),
        _node("x", "ParseExample", "examples", "names", "key", "missing", **parsing),
        _node("text", "AsString", "x", T={"type": "DT_FLOAT"}, precision={"i": 1}),
    ]
    inputs, x = {"inputs": _port("examples", "string", [-1])}, _port("x", "float", [-1, 1])
    signatures = {
        "classify": _signature(
            "classify", inputs, {"scores": x, "classes": _port("text", "string", [-1, 1])}
        ),
        "regress": _signature("regress", inputs, {"outputs": x}),
    }
    _save_graph(file, nodes, signatures | {"serving_default": signatures[default]})


def save_all(folder):
    """Writes FOLDER/tf/NAME and FOLDER/onnx/NAME. Each version of `versions` adds its own number."""
    for name, ports in ECHOES.items():
        _save_tf_echo(folder / "tf" / name / "1/saved_model.pb", ports)
        _save_onnx_echo(folder / "onnx" / name / "1/model.onnx", ports)
    for version in (1, 2):
        save_adder(folder / f"tf/versions/{version}/saved_model.pb", version)
        save_adder(folder / f"onnx/versions/{version}/model.onnx", version)
    _save_estimator(folder / "tf/classifier/1/saved_model.pb", "classify")
    _save_estimator(folder / "tf/regressor/1/saved_model.pb", "regress")
    return folder
