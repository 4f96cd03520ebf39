"""How each layout of files is read. Every file answers in its own way, so a reply shows which was chosen."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.released.models import save_adder
from tests.released.records import check_replies, masked, summary
from tests.support.packing import write_files

HANDLE = "def handle(data, context):\n    return data and ['handle in FILE']\n"
PREDICTOR = """
class {}:
    def __init__(self, config{}):
        pass
    def {}(self, payload):
        return "predictor in FILE"
"""
# The text of a file is chosen by what follows `=` in a layout, else by the file's name.
TEXTS = {
    "handle": HANDLE,
    "handler.py": HANDLE,
    "model_handler.py": HANDLE,
    "class": (
        "class Service:\n    def initialize(self, context):\n        pass\n"
        "    def handle(self, data, context):\n        return ['class in FILE']\n"
    ),
    "entry": HANDLE.replace("handle", "entry"),
    "inference.py": "def handler(data, context):\n    return 'script in FILE', 'text/plain'\n",
    "predictor.py": PREDICTOR.format("PythonPredictor", "", "predict"),
    "tensorflow": PREDICTOR.format("TensorFlowPredictor", ", tensorflow_client", "predict"),
    "onnx": PREDICTOR.format("ONNXPredictor", ", onnx_client", "predict"),
    "Handler": PREDICTOR.format("Handler", "", "handle_post"),
    "cortex.yaml": "- {name: api, kind: RealtimeAPI, predictor: {type: python, path: predictor.py}}",
    "tf_api": "- {name: api, predictor: {type: tensorflow, path: predictor.py, models: {path: m}}}",
    "MANIFEST.json": json.dumps(
        {
            "runtime": "python",
            "model": {"modelName": "NAME-declared", "modelVersion": "1.5", "handler": "service"},
        }
    ),
    "mms.toml": 'handler = "service:entry"',
    "settings": "batch_size = 4",
    "workflow.json": json.dumps({"name": "NAME-flow", "version": "3", "workflow": {"out": ["id", "in"]}}),
    "flow": "{name: NAME-flow, models: {m: m}, workflow: {out: [m, in]}}",
    "config.json": '{"model_type": "bert", "architectures": ["BertModel"]}',
}
MAR = "MAR-INF/MANIFEST.json service.py=handle"
HUGGING_FACE = "config.json tokenizer.json model.safetensors pytorch_model.bin README.md"
# A name that ends in a slash is a SavedModel. The nth file of a layout, if it is a model, adds 10n.
# After `>` comes the archive to pack the files in, or the path inside them to load.
LAYOUTS = [
    # These are SavedModels.
    "./",
    "saved_model.pbtxt",
    "1/",
    "007/ 8/",
    "model/1/",
    "export/Servo/1/",
    "v0.1/",
    "1/ .2/ abc/ 3/notes.txt __MACOSX/1/ 1/assets/4/ code/5/",
    "1/ old/1/ old/code/inference.py",
    "3/ 4/ code/inference.py > 3",
    "3/ 4/ > 3/saved_model.pb",
    "m/1/ m/mms.toml=settings logs/x",
    "1/ code/inference.py",
    "1/ code/train.py",
    "1/ 1/code/inference.py",
    "1/ inference.py",
    "1/ code/src/inference.py",
    "1/ code/inference.py 1/code/inference.py",
    "a/m/1/ a/code/inference.py",
    "model/1/ code/inference.py > model.tar.gz",
    "wrapper/1/ wrapper/2/ > model.zip",
    "1/ > lone/model.tar.gz",
    # These are ONNX models.
    "anything.onnx",
    "anything.onnx other.onnx > anything.onnx",
    "a/b/model.onnx README.md .DS_Store",
    "1/model.onnx 10/model.onnx",
    "1/a.onnx 2/b.onnx",
    "model_quantized.onnx model.onnx",
    "model.onnx code/inference.py",
    "model.onnx > model.tar.gz",
    f"{HUGGING_FACE} onnx/model.onnx onnx/model_quantized.onnx",
    f"{HUGGING_FACE} model.onnx",
    # These are handlers.
    "handler.py",
    "model_handler.py helper.py=handle",
    "service.py=handle helper.py",
    "service.py=class",
    "model.py=handle",
    "wrapper/handler.py",
    "service.py=entry handler.py mms.toml",
    MAR,
    f"{MAR} > model.mar",
    "MAR-INF/MANIFEST.json service.py=class weights.pt > model.mar",
    "1/handler.py 2/handler.py 10/handler.py",
    # These are Cortex projects and workflows.
    "predictor.py",
    "predictor.py=Handler",
    "predictor.py=tensorflow 1/ 2/",
    "predictor.py=onnx model.onnx",
    "cortex.yaml predictor.py",
    "cortex.yml=cortex.yaml predictor.py > project.zip",
    "cortex.yaml=tf_api predictor.py=tensorflow m/4/",
    "1/predictor.py 2/predictor.py",
    "workflow.json",
    "workflow.yaml=flow m/model.onnx",
    "any.yml=flow m/handler.py > any.yml",
    # In these mixtures, one kind outranks another.
    "1/ model.onnx",
    "1/ 2/model.onnx",
    "1/ handler.py",
    "model.onnx handler.py",
    "1/ service.py=entry mms.toml",
    f"{MAR} 1/ code/inference.py",
    f"{MAR} model.onnx handler.py",
    f"{MAR} cortex.yaml predictor.py",
    "MAR-INF/MANIFEST.json service.py=entry mms.toml",
    f"workflow.json {MAR} cortex.yaml predictor.py 1/",
    "predictor.py 1/ code/inference.py",
    "predictor.py model.onnx handler.py",
    "handler.py code/inference.py",
    "handler.py 2/handler.py",
    "1/ 2/handler.py",
    "handler.py model.joblib model.pkl model.pt",
    f"handler.py {HUGGING_FACE}",
    "model.onnx model.joblib model.pt",
    "1/ model.keras",
    # These have no single reading.
    "v1/ v2/",
    "1/ 01/",
    "a/1/ b/2/",
    "1/ 2/ 1/code/inference.py 2/code/inference.py",
    "a.onnx b.onnx",
    "a.py=handle b.py=handle",
]
_FORMATS = {".gz": "gztar", ".zip": "zip", ".mar": "zip"}


def build(layout, folder):
    """Returns the path to load."""
    files, _, target = layout.partition(" > ")
    for number, entry in enumerate(files.split(), 1):
        name, _, kind = entry.partition("=")
        file = folder / (name + "saved_model.pb" if name.endswith("/") else name)
        if file.suffix in (".pb", ".pbtxt", ".onnx"):
            save_adder(file, 10 * number)
        else:
            text = TEXTS.get(kind or file.name, "")
            write_files(folder, {name: text.replace("FILE", name).replace("NAME", folder.name)})
    if (suffix := Path(target).suffix) not in _FORMATS:
        return folder / target
    packed = shutil.make_archive(f"{folder}-packed", _FORMATS[suffix], folder)
    shutil.rmtree(folder)
    archive = folder / target if "/" in target else folder / f"{folder.name}-{target}"
    archive.parent.mkdir(parents=True)
    shutil.move(packed, archive)
    return archive.parent if "/" in target else archive


def reading(server, path, own_name):
    # A url in the query lets the server choose the name. A path inside the files would give clashing ones.
    named = {} if own_name in path.name else {"model_name": own_name}
    reply = server.post("/models", params={"url": str(path), **named})
    if reply.status_code != 200:
        return {"status": reply.status_code, "error": masked(reply.json()["error"])}
    name = re.search(r"loaded model (\S+?)(,|\.$)", reply.json()["status"])[1]
    try:
        described = server.describe(name)
        (shown,) = (each for each in server.get("/ui/overview").json()["loads"] if each["name"] == name)
        return {
            "engine": described["engine"],
            "convention": shown["convention"],
            "name": name.replace(own_name, "NAME"),
            "version": described.get("modelVersion"),
            "versions": [each["version"] for each in described["model"]["model_version_status"]],
            **({"batchSize": described["batchSize"]} if described["batchSize"] > 1 else {}),
            "reply": summary(server.invoke(name, json={"instances": [0]}))[2],
        }
    finally:
        server.unload(name)


def test_layouts_keep_their_readings(multi, new_folder):
    top = new_folder()
    names = [f"layout{number}x" for number in range(len(LAYOUTS))]
    paths = [build(layout, top / name) for layout, name in zip(LAYOUTS, names, strict=True)]
    with ThreadPoolExecutor(4) as pool:
        readings = pool.map(lambda path, name: reading(multi, path, name), paths, names)
        check_replies("layouts", dict(zip(LAYOUTS, readings, strict=True)))
