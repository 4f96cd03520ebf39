import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.protobuf import text_format

from mms.core.errors import Code
from mms.engine.config import model_configs
from mms.protocols.tf_serving.protos import model_server_config_pb2
from tests.engine.embedded import failure, floats, listing, load, model, new_engine, publish
from tests.support.system import wait_for


def states(engine):
    return {version: each.state.name for version, each in engine.status("m").items()}


def increment(servable):
    """Version N of the `versions` model adds N."""
    return servable.run("serving_default", floats(0))["y"].item()


@pytest.mark.parametrize(
    ("policy", "selected"),
    [
        ({}, [10]),
        ({"latest": {"num_versions": 2}}, [10, 3]),
        ({"all": {}}, [10, 3, 1]),
        ({"specific": {"versions": [1, 4, 10]}}, [10, 1]),
    ],
)
def test_a_policy_selects_the_versions(models, tmp_path, policy, selected):
    for name in ("3", "10", "1"):
        (tmp_path / name).symlink_to(models / "tf1/1")
    assert states(new_engine(model(f"file://{tmp_path}", **policy))) == dict.fromkeys(selected, "AVAILABLE")


def parse(text):
    return model_configs(text_format.Parse(text, model_server_config_pb2.ModelServerConfig()))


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


def test_lookup_by_version_and_label(models):
    engine = new_engine(
        model(models / "versions", labels={"old": 1}, all={}),
        allow_version_labels_for_unavailable_models=True,
    )
    assert [increment(engine.get("m", *how)) for how in [(), (1,), (None, "old")]] == [2, 1, 1]
    assert failure(engine.get, "m", 3).message.endswith("Specific(m, 3)")
    assert failure(engine.get, "other").message.endswith("Latest(other)")
    assert failure(engine.get, "other", label="new").code is Code.INVALID_ARGUMENT
    assert failure(engine.status, "m", 3).message == "Could not find version 3 of model m"
    assert failure(engine.status, "other").message == "Could not find any versions of model other"


def test_label_needs_an_available_version(models):
    base, engine = models / "versions", new_engine()
    assert failure(engine.load, listing(model(base, labels={"a": 2}))).code is Code.FAILED_PRECONDITION
    engine.load(listing(model(base)))
    engine.load(listing(model(base, labels={"a": 2})))
    moved = listing(model(base, labels={"a": 1}, all={}))
    assert failure(engine.load, moved).code is Code.FAILED_PRECONDITION
    assert engine.get("m", label="a").version == 2


def test_servable_outlives_its_unload(models):
    engine = new_engine(model(models / "versions"))
    held = engine.get("m")
    engine.load(listing())
    assert failure(engine.get, "m").code is Code.NOT_FOUND
    assert (increment(held), states(engine)) == (2, {2: "UNLOADING"})
    del held
    assert states(engine) == {2: "END"}


def test_old_version_serves_until_a_replacement_loads(models, tmp_path):
    def after_a_scan():
        engine.scan()
        return states(engine)

    publish(models / "versions/1", tmp_path / "001")
    engine = new_engine(model(tmp_path))
    (tmp_path / "2").mkdir()
    assert after_a_scan() == {2: "END", 1: "AVAILABLE"}
    assert engine.status("m", 2)[2].code is Code.NOT_FOUND
    publish(models / "versions/2", tmp_path / "3")
    assert after_a_scan() == {3: "AVAILABLE", 2: "END", 1: "END"}
    assert increment(engine.get("m")) == 2
    shutil.rmtree(tmp_path / "2")
    (tmp_path / "3").rename(tmp_path / "withdrawn")
    assert after_a_scan() == {3: "END", 2: "END", 1: "AVAILABLE"}


def test_only_the_newest_version_must_load(models, tmp_path):
    (tmp_path / "1").mkdir()
    publish(models / "versions/2", tmp_path / "2")
    assert states(new_engine(model(tmp_path, all={}))) == {2: "AVAILABLE", 1: "END"}
    (tmp_path / "3").mkdir()
    assert "version 3 of m" in failure(new_engine, model(tmp_path, all={})).message


def test_a_later_model_without_versions_fails_at_once(models, tmp_path):
    engine = new_engine(model(models / "tf1", "first"))
    assert "No versions" in failure(engine.load, listing(model(tmp_path))).message
    assert "Could not find base path" in failure(engine.load, listing(model(tmp_path / "missing"))).message


def test_start_up_waits_for_a_version(models, tmp_path, caplog):
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(new_engine, model(tmp_path), file_system_poll_wait_seconds=0.02)
        wait_for(lambda: "No versions" in caplog.text)
        publish(models / "versions/1", tmp_path / "1")
    assert states(starting.result()) == {1: "AVAILABLE"}


def test_failed_load_is_retried(tmp_path, caplog):
    (tmp_path / "1").mkdir()
    failure(load, tmp_path, max_num_load_retries=2, load_retry_interval_micros=0)
    assert caplog.text.count("Cannot load version 1") == 3
