import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf import text_format

from mms.core.errors import Code
from mms.engine.options import All, Latest, ModelConfig, Specific, model_configs
from mms.protocols.tf_serving.protos import model_server_config_pb2
from tests.engine.embedded import failure, floats, publish
from tests.support.system import wait_for

pytest_plugins = ["tests.engine.embedded_fixtures"]


def states(engine):
    return {version: each.state.name for version, each in engine.status("m").items()}


def increment(servable):
    """Version N of the `versions` model adds N."""
    return servable.run("serving_default", floats(0))["y"].item()


@pytest.mark.parametrize(
    ("policy", "selected"),
    [(Latest(), [10]), (Latest(2), [10, 3]), (All(), [10, 3, 1]), (Specific((1, 4, 10)), [10, 1])],
)
def test_policies_select_newest_first(policy, selected):
    assert policy.select({3, 10, 1}) == selected


def parse(text):
    return model_configs(text_format.Parse(text, model_server_config_pb2.ModelServerConfig()))


def test_config_gives_policy_and_labels():
    configs = parse("""model_config_list { config {
        name: 'm' base_path: '/m' model_platform: 'tensorflow'
        model_version_policy { specific { versions: 1 versions: 2 } }
        version_labels { key: 'a' value: 2 } } }""")
    assert configs == [ModelConfig("m", "/m", Specific((1, 2)), {"a": 2})]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ("config { name: 'm' base_path: '/m' model_platform: 'tensorflow' }" * 2, "twice"),
        ("config { name: 'm' base_path: 'm' model_platform: 'tensorflow' }", "absolute path"),
        ("config { name: 'm' base_path: '/m' }", "model_platform"),
        ("config { base_path: '/m' model_platform: 'tensorflow' }", "no name"),
    ],
)
def test_bad_config_is_refused(entries, cause):
    assert cause in failure(parse, f"model_config_list {{ {entries} }}").message


def test_lookup_by_version_and_label(new_engine, models):
    engine = new_engine(allow_labels_for_unavailable=True)
    engine.load([ModelConfig("m", str(models / "versions"), All(), {"old": 1})])
    assert [increment(engine.get("m", *how)) for how in [(), (1,), (None, "old")]] == [2, 1, 1]
    assert failure(engine.get, "m", 3).message.endswith("Specific(m, 3)")
    assert failure(engine.get, "other").message.endswith("Latest(other)")
    assert failure(engine.get, "other", label="new").code is Code.INVALID_ARGUMENT
    assert failure(engine.status, "m", 3).message == "Could not find version 3 of model m"
    assert failure(engine.status, "other").message == "Could not find any versions of model other"


def test_label_needs_an_available_version(new_engine, models):
    base, engine = str(models / "versions"), new_engine()
    assert failure(engine.load, [ModelConfig("m", base, labels={"a": 2})]).code is Code.FAILED_PRECONDITION
    engine.load([ModelConfig("m", base)])
    engine.load([ModelConfig("m", base, labels={"a": 2})])
    assert failure(engine.load, [ModelConfig("m", base, All(), {"a": 1})]).code is Code.FAILED_PRECONDITION
    assert engine.get("m", label="a").version == 2


def test_servable_outlives_its_unload(new_engine, models):
    engine = new_engine()
    engine.load([ModelConfig("m", str(models / "versions"))])
    held = engine.get("m")
    engine.load([])
    assert failure(engine.get, "m").code is Code.NOT_FOUND
    assert (increment(held), states(engine)) == (2, {2: "UNLOADING"})
    del held
    assert states(engine) == {2: "END"}


def test_old_version_serves_until_a_replacement_loads(new_engine, models, tmp_path):
    engine = new_engine(poll_s=0.02)
    publish(models / "versions/1", tmp_path / "001")
    engine.load([ModelConfig("m", str(tmp_path))])
    (tmp_path / "2").mkdir()
    wait_for(lambda: states(engine) == {2: "END", 1: "AVAILABLE"})
    assert engine.status("m", 2)[2].code is Code.NOT_FOUND
    publish(models / "versions/2", tmp_path / "3")
    wait_for(lambda: increment(engine.get("m")) == 2)
    wait_for(lambda: states(engine) == {3: "AVAILABLE", 2: "END", 1: "END"})
    shutil.rmtree(tmp_path / "2")
    (tmp_path / "3").rename(tmp_path / "withdrawn")
    wait_for(lambda: states(engine) == {3: "END", 2: "END", 1: "AVAILABLE"})


def test_only_a_strict_load_needs_every_version(new_engine, models, tmp_path):
    (tmp_path / "1").mkdir()
    publish(models / "versions/2", tmp_path / "2")
    configs = [ModelConfig("m", str(tmp_path), All())]
    assert "version 1 of m" in failure(new_engine().load, configs).message
    engine = new_engine()
    engine.load(configs, strict=False)
    assert states(engine) == {2: "AVAILABLE", 1: "END"}


def test_model_without_versions_fails_at_once(load, tmp_path):
    assert "No versions" in failure(load, tmp_path).message
    assert "Could not find base path" in failure(load, tmp_path / "missing").message


def test_lenient_start_waits_for_a_version(new_engine, models, tmp_path, caplog):
    engine = new_engine(poll_s=0.02)
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(engine.load, [ModelConfig("m", str(tmp_path))], strict=False)
        wait_for(lambda: "No versions" in caplog.text)
        publish(models / "versions/1", tmp_path / "1")
        loading.result()
    assert states(engine) == {1: "AVAILABLE"}


def test_failed_load_is_retried(load, tmp_path, caplog):
    (tmp_path / "1").mkdir()
    failure(load, tmp_path, max_load_retries=2, load_retry_interval_s=0)
    assert caplog.text.count("Cannot load version 1") == 3
