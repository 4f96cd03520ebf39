import os

import pytest

from mms.core.errors import BadRequest
from mms.loading import tree
from mms.loading.layout import lone_archive, nothing_found, survey


@pytest.fixture
def make(tmp_path):
    """Creates empty files. A name that ends in a slash is a SavedModel."""

    def create(names):
        for name in names.split():
            file = tmp_path / "top" / (name + "saved_model.pb" if name.endswith("/") else name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        return tmp_path / "top"

    return create


def models_in(top, single_model):
    return {
        name: {number: os.path.relpath(path, top) for number, path in versions.items()}
        for name, versions in survey(top, "given", single_model).servables.items()
    }


@pytest.mark.parametrize(
    ("files", "name", "versions"),
    [
        ("./", "top", {1: "."}),
        ("saved_model.pbtxt", "top", {1: "."}),
        ("007/ 8/", "top", {7: "007", 8: "8"}),
        ("model/1/", "model", {1: "model/1"}),
        ("a/model/1/", "model", {1: "a/model/1"}),
        ("export/Servo/1/", "Servo", {1: "export/Servo/1"}),
        ("v0.1/", "top", {1: "v0.1"}),
        ("1/ .2/ abc/ 3/notes.txt __MACOSX/1/ 1/assets/4/ code/5/", "top", {1: "1"}),
        ("modèle(2)/1/", "mod_le_2", {1: "modèle(2)/1"}),
    ],
)
def test_layouts_with_one_reading(make, files, name, versions):
    top = make(files)
    assert models_in(top, True) == {name: versions}
    assert models_in(top, False) == {"given": versions}


@pytest.mark.parametrize("url", ["3", "3/saved_model.pb"])
def test_a_url_inside_the_model(make, url):
    top = make("3/ 4/ code/inference.py")
    layout = survey(top / url, "given", True)
    assert layout.servables == {"top": {3: str(top / "3")}}
    assert "../code/inference.py" in layout.warnings[0]


def test_several_models_need_single_model_mode(make):
    top = make("a/1/ b/2/")
    assert models_in(top, True) == {"a": {1: "a/1"}, "b": {2: "b/2"}}
    with pytest.raises(BadRequest, match="a/1/, b/2/; expected one model"):
        survey(top, "given", False)


def test_a_backup_is_ignored_with_its_code(make):
    layout = survey(make("1/ old/1/ old/code/inference.py"), "given", False)
    assert list(layout.servables["given"]) == [1]
    assert layout.code is None
    assert all("old/" in each for each in layout.warnings) and len(layout.warnings) == 2


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ("v1/ v2/", "v1/, v2/"),
        ("1/ 01/", "01/, 1/"),
        ("a/m/1/ b/m/1/", "a/m/1/, b/m/1/"),
        ("1/ 2/ 1/code/inference.py 2/code/inference.py", "1/code/, 2/code/"),
    ],
)
def test_ambiguity_lists_what_was_found(make, files, found):
    with pytest.raises(BadRequest, match=f"{found}; expected"):
        survey(make(files), "given", True)


@pytest.mark.parametrize(
    ("files", "code", "warning"),
    [
        ("1/ code/inference.py", "code", None),
        ("1/ code/lib/x.py", "code", None),
        ("a/m/1/ code/requirements.txt", "code", None),
        ("a/m/1/ a/code/inference.py", "a/code", None),
        ("a/m/1/ a/m/code/inference.py", "a/m/code", None),
        ("w/code/inference.py", "w/code", None),
        ("1/ code/train.py", None, None),
        ("1/ 1/code/inference.py", "1/code", "proper place is code/inference.py"),
        ("1/ inference.py", ".", "proper place"),
        ("1/ code/src/inference.py", "code/src", "proper place"),
        ("1/ code/inference.py 1/code/inference.py", "code", "ignoring the code in 1/code/"),
        ("1/ 1/code/requirements.txt", None, "ignoring the code in 1/code/"),
    ],
)
def test_code_is_never_skipped_in_silence(make, files, code, warning):
    layout = survey(top := make(files), "given", False)
    assert layout.code == (code and top / code)
    assert [warning in each for each in layout.warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("files", "root"),
    [
        ("a/b/model.onnx README.md .DS_Store", "a/b"),
        ("a/1/model.onnx", "a"),
        ("handler.py data/x", "."),
        ("m/1/ m/mms.toml logs/x", "m"),
        ("m/1/ mms.toml", "."),
    ],
)
def test_the_root_is_inside_the_wrappers(make, files, root):
    top = make(files)
    assert survey(top, "given", False).root == top / root


def test_links_are_followed_and_loops_end(make):
    top = make("m/1/ ../elsewhere/")
    links = {"alias": "m", "m/2": "1", "m/3": "../../elsewhere", "m/back": "..", "up": "..", "self": "self"}
    for name, target in links.items():
        (top / name).symlink_to(target)
    assert models_in(top, True) == {"m": {1: "m/1", 2: "m/2", 3: "m/3"}}


def test_a_huge_tree_is_not_searched_to_its_end(make, monkeypatch):
    monkeypatch.setattr(tree, "MAX_ENTRIES", 50)
    top = make("m/1/ " + " ".join(f"z/a/{number}/x" for number in range(60)))
    with pytest.raises(BadRequest, match="too many files"):
        survey(top, "given", False)
    assert models_in(make("1/"), False) == {"given": {1: "1"}}


@pytest.mark.parametrize(
    ("files", "status", "text"),
    [
        ("", 404, "No such file"),
        ("1/variables/x notes.txt", 404, "found notes.txt, 1/variables/; expected VERSION/saved_model.pb"),
        ("a/m.keras", 400, "load_model('a/m.keras').export("),
        ("checkpoint m.index", 404, "training checkpoint"),
        ("frozen.pb", 404, "frozen graph"),
        ("a.zip b.zip", 404, "a.zip is an archive"),
    ],
)
def test_nothing_found_says_what_to_change(make, files, status, text):
    top = make(files)
    assert survey(top, "given", False).servables == {}
    error = nothing_found(top, "given", "URL")
    assert error.status == status
    assert error.message.startswith("Could not find valid base path URL for servable given")
    assert text in error.message


def test_lone_archive(make):
    top = make("model.tar.gz README.md .hidden")
    assert lone_archive(top) == top / "model.tar.gz"
    assert lone_archive(make("1/")) is None
