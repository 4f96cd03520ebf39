"""Every way in, on a supervisor with real instances and no front end."""

import asyncio
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from mms.core.errors import Error
from mms.core.registration import Registration
from mms.settings.server import Settings
from mms.supervisor.assembly import supervising
from mms.supervisor.policy import loading
from mms.supervisor.resources import folders
from tests.support.packing import write_files

HANDLER = "def handle(data, context): return data"
LIMITED = ["SYNCHRONOUS", "ASYNCHRONOUS", "SINGLE_MODEL", "RESTORED", "FROM_STORE"]
POLICIES = [*LIMITED, "OWNED"]


@pytest.fixture(scope="module")
def _process():
    """A supervisor reaps and kills every child of its process, so it cannot run in pytest's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        yield executor


@pytest.fixture
def run(_process, tmp_path):
    """Loads each `(name, policy)` in turn, on a host that has room for so many `instances`."""

    def run(*loads, instances=None, **settings):
        for name, _ in loads:
            code = {"broken": "1 / 0\n", "greedy": "raise MemoryError\n"}.get(name, "")
            write_files(tmp_path / name, {"handler.py": code + HANDLER})
            if name == "double":
                write_files(tmp_path / name, {"mms.toml": "min_worker = 2"})
        settings |= {"store": str(tmp_path), "model_root": (str(tmp_path),)}
        settings = Settings(multi_model=True, state_dir=str(tmp_path / "state"), **settings)
        return _process.submit(load_in_turn, settings, tmp_path, loads, instances).result()

    return run


def load_in_turn(settings, folder, loads, instances):
    """The status of each load, the status of each listed model, and the stored names."""

    async def scenario(paths):
        async with supervising(settings, paths) as supervisor:
            if instances:
                del supervisor.host.free_rows[instances:]
            statuses = [await load(supervisor, *each) for each in loads]
            listed = {key: model.status.value for key, model in supervisor.registry.models.items()}
            return statuses, listed, [each.name for each in supervisor.registry.stored.read()]

    async def load(supervisor, name, policy):
        supervisor.registry.is_closed = name == "late"
        wanted = Registration(name, str(folder / name), base=str(folder))
        try:
            model = await supervisor.admission.load(wanted, getattr(loading, policy))
            await model.loaded()
        except Error as error:
            return error.status
        model.ready_at -= 10  # A new model would be kept for its callers.
        return 200

    with folders.claim(settings.state_dir) as paths:
        return asyncio.run(scenario(paths))


@pytest.mark.parametrize(
    ("policy", "listed", "stored"),
    [
        ("SYNCHRONOUS", {"good": "READY"}, ["good"]),
        ("ASYNCHRONOUS", {"good": "READY", "broken": "FAILED"}, ["good", "broken"]),
        ("SINGLE_MODEL", {"good": "READY"}, []),
        ("RESTORED", {"good": "READY", "broken": "FAILED"}, []),
        ("FROM_STORE", {"good": "READY"}, []),
        ("OWNED", {}, []),
    ],
)
def test_what_a_load_leaves_behind(run, policy, listed, stored):
    assert run(("good", policy), ("broken", policy)) == ([200, 500], listed, stored)


@pytest.mark.parametrize("policy", POLICIES)
def test_the_limit_holds_for_all_but_owned_models(run, policy):
    statuses, listed, _ = run(("first", "SYNCHRONOUS"), ("second", policy), max_models=1)
    assert (statuses, list(listed)) == ([200, 507 if policy in LIMITED else 200], ["first"])


@pytest.mark.parametrize("policy", POLICIES)
def test_every_load_evicts_on_a_shortage(run, policy):
    statuses, listed, _ = run(("cached", "FROM_STORE"), ("new", policy), instances=1)
    assert (statuses, "cached" in listed) == ([200, 200], False)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_load_that_evicted_in_vain_evicts_nothing_when_repeated(run, policy):
    loads = ("a", "FROM_STORE"), ("double", policy), ("b", "FROM_STORE"), ("double", policy)
    statuses, listed, _ = run(*loads, instances=1)
    assert (statuses, "a" in listed, "b" in listed) == ([200, 507, 200, 507], False, True)


def test_a_memory_error_beside_plenty_of_free_memory_evicts_nothing(run):
    statuses, listed, _ = run(("cached", "FROM_STORE"), ("greedy", "SYNCHRONOUS"))
    assert (statuses, list(listed)) == ([200, 507], ["cached"])


def test_only_models_of_the_store_are_evicted(run):
    loads = ("explicit", "SYNCHRONOUS"), ("owned", "OWNED"), ("new", "FROM_STORE")
    assert run(*loads, instances=2)[0] == [200, 200, 507]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_stopping_server_loads_only_for_the_jobs_that_still_run(run, policy):
    assert run(("late", policy))[0] == [200 if policy == "OWNED" else 503]
