"""Models whose answers say which version gave them, in each way that a model can have versions."""

import os
import subprocess

from tests.released.models import save_adder
from tests.support.packing import write_files
from tests.support.system import MMS

HANDLER = """
    def handle(data, context):
        bodies = [each["body"] for each in data or ()]
        return [{{"predictions": [{expression} for x in each["instances"]]}} for each in bodies]
"""


def save_version(folder, kind, number, expression=None):
    """Version N adds N. It appears whole, as an upload under a hidden name does."""
    staged = folder.with_name(f".{folder.name}-{number}")
    if kind == "code":
        write_files(staged, {"handler.py": HANDLER.format(expression=expression or f"x + {number}")})
    else:
        save_adder(staged / ("model.onnx" if kind == "onnx" else "saved_model.pb"), number)
    folder.mkdir(parents=True, exist_ok=True)
    return staged.rename(folder / str(number))


def waiting_for(file):
    """An expression that ends once the file exists."""
    return (
        f"[__import__('time').sleep(0.01) for _ in iter(__import__('pathlib').Path('{file}').exists, True)]"
    )


def ask(server, name="m", path="/predictions/{}", **headers):
    """The version that answered, whose header must say the same."""
    reply = server.post(path.format(name), json={"instances": [0]}, headers=headers)
    assert reply.status_code == 200, reply.text
    assert reply.json()["predictions"] == [int(reply.headers["X-Model-Version"])]
    return reply.json()["predictions"][0]


def change(server, name="m", **changes):
    return server.request("PUT", f"/models/{name}", params=changes)


def roll_back(server):
    return server.post("/models/m/rollback").json()["modelVersion"]


def start_with(folder, line):
    (folder / "handler.py").write_text(f"{line}\n{(folder / 'handler.py').read_text()}")


def release(server, name="m"):
    found = server.get(f"/models/{name}", params={"release": "true"}).json()["release"]
    return found | {"versions": {each["version"]: each for each in found["versions"]}}


def command(server, *arguments):
    environment = os.environ | {"MMS_SERVER": server.url}
    return subprocess.run(
        [MMS, *arguments], env=environment, capture_output=True, text=True, check=True
    ).stdout
