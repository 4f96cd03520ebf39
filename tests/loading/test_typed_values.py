"""What users type in a file or a request stays as typed."""

import datetime
import json
import pickle

import pytest

from mms.core.errors import BadRequest
from mms.loading.detected import Candidate
from mms.loading.detection import cortex, manifest
from mms.settings.model import ModelSettings, for_model, read_overrides
from mms.workflows.definition import parse
from tests.support.packing import write_files

VERSIONS = ["1.10", "010", "1.0", "1e3", "1_000", "0x1F", "2024-01-15", "2024-13-45", "NO", "9" * 30]


def read_cortex(folder, fields, before="", after=""):
    text = f"{before}- name: m\n  predictor:\n    type: python\n    path: p.py\n    {fields}\n{after}"
    write_files(folder, {"cortex.yaml": text, "p.py": ""})
    return cortex.detect(Candidate(folder, folder, "m", False, ModelSettings(), None, None, None))


@pytest.mark.parametrize("version", VERSIONS)
def test_a_version_in_yaml(version):
    member = f"{{url: m, default_version: {version}}}"
    found = parse(f"version: {version}\nmodels: {{m: {member}}}\nworkflow: {{out: [m, in]}}")
    found = pickle.loads(pickle.dumps(found))
    assert found.version == read_overrides(found.models["m"].settings)["default_version"] == version


def test_a_version_that_yaml_would_turn_into_a_valid_one_is_refused():
    with pytest.raises(BadRequest, match=r"version must be letters, .* not 12:30"):
        parse("version: 12:30\nworkflow: {out: in}")


@pytest.mark.parametrize("version", ["1.10", "1.0", "1e3", "7", "9" * 30])
def test_a_version_in_json_and_toml(version, tmp_path):
    assert parse(f'{{"version": {version}, "workflow": {{"out": "in"}}}}').version == version
    content = (
        f'{{"runtime": "python", "model": {{"modelName": "m", "modelVersion": {version}}}, "own": [0.50]}}'
    )
    write_files(tmp_path, {manifest.FILE: content, "mms.toml": f"default_version = {version}"})
    assert for_model(ModelSettings(), tmp_path, {}).default_version == version
    found = manifest.read(tmp_path)
    assert (found.version, found.content) == (version, json.loads(content))


def test_numbers_and_switches_keep_their_formats_spellings(tmp_path):
    member = "{url: m, retry: yes, batch_size: 010, threads: 0x10, timeout: 1:30, job_queue_size: 1_000}"
    settings = parse(f"models: {{m: {member}}}\nworkflow: {{out: [m, in]}}").models["m"].settings
    assert list(read_overrides(settings).values()) == [True, 10, 16, 90.0, 1000]
    write_files(tmp_path, {"mms.toml": "timeout = 1_0.5\nwarmup_request = {instances = [1.50]}"})
    found = for_model(ModelSettings(), tmp_path, {})
    assert (found.timeout, found.warmup_request) == (10.5, '{"instances": [1.5]}')


@pytest.mark.parametrize("word", ["on", "NO", "1", "1.10", "2024-01-15"])
def test_any_word_names_a_step_or_a_model(word):
    found = parse(
        f"name: {word}\nmodels: {{{word}: {word}}}\nworkflow: {{{word}: [{word}, in], out: {word}}}"
    )
    assert (found.name, found.models[word].url, found.steps[word].callee) == (word, word, word)
    assert found.steps["out"].arguments == (word,)


@pytest.mark.parametrize(
    "text",
    [
        "workflow:\n  out: [a, in]\n  'out': [b, in]",
        '{"workflow": {"out": ["a", "in"], "out": ["b", "in"]}}',
    ],
)
def test_two_steps_with_one_name_are_refused(text):
    with pytest.raises(BadRequest, match="the key 'out' is repeated"):
        parse(text)
    assert parse(text.replace("b", "a")).steps["out"].callee == "a"


def test_a_merged_key_may_be_overridden():
    models = "models: {a: &a {url: a, timeout: 5}, b: {<<: *a, url: b}}"
    member = parse(f"{models}\nworkflow: {{out: [b, in]}}").models["b"]
    assert (member.url, read_overrides(member.settings)) == ("b", {"timeout": 5})


def test_a_predictors_variables(tmp_path):
    values = [*VERSIONS, "01234", "12:30", "True", "yes", ".5", "+1", "=", ".inf"]
    expected = {f"V{index}": each for index, each in enumerate(values)} | {"ON": "a", "007": "b"}
    lines = "".join(f"\n      {key}: {each}" for key, each in expected.items())
    found = read_cortex(tmp_path, f"env:{lines}").environment
    assert found == expected
    assert {type(each) for each in (*found, *found.values())} == {str}


def test_a_predictors_config_keeps_its_types_and_surprises_are_noted(tmp_path):
    config = "{rate: 0.50, 3: [true, null, '1'], day: 2024-01-15, zip: 01234, land: NO}"
    found = read_cortex(tmp_path, f"config: {config}")
    expected = {
        "rate": 0.5,
        3: [True, None, "1"],
        "day": datetime.date(2024, 1, 15),
        "zip": 668,
        "land": False,
    }
    assert found.options.config == expected
    assert [note.partition(";")[0] for note in found.notes] == [
        "config: YAML reads 01234 as 668",
        "config: YAML reads NO as False",
    ]


def test_a_repeated_key_of_a_predictor_or_a_manifest_is_noted(tmp_path):
    found = read_cortex(tmp_path, "env: {A: one, A: two}")
    assert found.environment == {"A": "two"}
    assert "the key 'A' is repeated in line 5" in found.notes[0]
    write_files(
        tmp_path, {manifest.FILE: '{"runtime": "python", "model": {"modelName": "a", "modelName": "b"}}'}
    )
    assert "the key 'modelName' is repeated" in manifest.read(tmp_path).notes[0]


@pytest.mark.parametrize(("before", "after"), [("", "---\n"), ("---\n---\n", "...\n"), ("", "---\n# end\n")])
def test_empty_documents_are_skipped(tmp_path, before, after):
    assert read_cortex(tmp_path, "env: {A: b}", before, after).environment == {"A": "b"}
    assert parse(f"{before}name: w\nworkflow: {{out: in}}\n{after}").name == "w"


def test_a_second_document_is_never_dropped(tmp_path):
    with pytest.raises(BadRequest, match="it holds 2 documents"):
        read_cortex(tmp_path, "", after="---\n- name: other")
