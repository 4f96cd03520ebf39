"""Every file that a user writes is read as UTF-8, or by its byte order mark."""

import json
import re

import pytest

from mms.core.errors import Error
from mms.engine import config
from mms.engine.flags import Flags
from mms.loading.detected import Candidate
from mms.loading.detection import cortex, manifest, workflow
from mms.loading.requirements import find_requirements
from mms.settings.model import ModelSettings, for_model
from tests.support.wheels import write_files


def read_cortex(file):
    (file.parent / "p.py").touch()
    candidate = Candidate(file.parent, file.parent, "m", False, ModelSettings(), None, None, None)
    return cortex.detect(candidate).options.config["word"]


MANIFEST = {"runtime": "python", "model": {"modelName": "m"}, "word": "café"}
# Each file has a text, and a function that gives the word in it.
FILES = {
    manifest.FILE: (
        json.dumps(MANIFEST, ensure_ascii=False),
        lambda file: manifest.read(file.parents[1]).content["word"],
    ),
    "cortex.yaml": (
        "- name: m\r\n  predictor: {type: python, path: p.py, config: {word: café}}",
        read_cortex,
    ),
    "workflow.yaml": (
        "models: {m: café}\r\nworkflow: {out: [m, in]}",
        lambda file: workflow.from_file(file).options.definition.models["m"].url,
    ),
    "requirements.txt": (
        "café\r\n",
        lambda file: re.sub("#.*", "", find_requirements(file.parent).texts[file]).strip(),
    ),
    "mms.toml": ("handler = 'café'\r\n", lambda file: for_model(ModelSettings(), file.parent, {}).handler),
    "monitoring.config": (
        "prometheus_config {\r\n enable: true path: 'café' }",
        lambda file: config.metrics_path(Flags(monitoring_config_file=str(file))),
    ),
}


def read(name, encoding, folder):
    text, find_word = FILES[name]
    return find_word(write_files(folder, {name: text.encode(encoding)}) / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_as_it_was_saved(tmp_path, name, encoding):
    assert read(name, encoding, tmp_path) == "café"


@pytest.mark.parametrize("name", FILES)
def test_a_file_in_another_encoding_is_refused_by_name(tmp_path, name):
    with pytest.raises(Error, match=f"{name}.* is not valid UTF-8, in line") as caught:
        read(name, "windows-1252", tmp_path)
    assert caught.value.status == 400


def test_a_stray_manifest_that_is_not_text_is_ignored(tmp_path):
    assert manifest.read(write_files(tmp_path, {"MANIFEST.json": b'{"Model": "caf\xe9"}'})) is None


@pytest.mark.parametrize("name", ["cortex.yaml", "workflow.yaml", "requirements.txt", "mms.toml"])
def test_a_comment_may_be_in_another_encoding(tmp_path, name):
    text, find_word = FILES[name]
    content = b"# mod\xe8le\r\n" + text.strip().encode() + b"  # \x80 5\r\n"
    assert find_word(write_files(tmp_path, {name: content}) / name) == "café"


def test_text_that_only_looks_like_a_comment_is_not_replaced(tmp_path):
    content = b"- name: m\n  predictor:\n    config:\n      word: |\n        # caf\xe9\n"
    with pytest.raises(Error, match="not valid UTF-8, in line 5"):
        read_cortex(write_files(tmp_path, {"cortex.yaml": content}) / "cortex.yaml")
