"""Definitions and their evaluation, without a server."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mms.core.errors import BadRequest, Error
from mms.workflows.definition import parse
from mms.workflows.evaluation import evaluate
from mms.workflows.payload import Payload, as_input, parsed


def define(steps):
    return parse(json.dumps({"models": {"m": "m", "n": "n"}, "functions": {"f": "a:f"}, "workflow": steps}))


def run(steps, call, timeout=30):
    with ThreadPoolExecutor(16) as executor:
        return parsed(
            evaluate(define(steps).steps, Payload.of(1), call, executor, time.monotonic() + timeout)
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("workflow: {a: [id, in]}", "no step named `out`"),
        ("workflow: {out: [id, out]}", "cycle: out -> out"),
        ("workflow: {out: in, a: [id, [id, b]], b: a}", "cycle"),
        ("workflow: {out: [id, nope]}", "'nope', which is neither a step"),
        ("workflow: {out: [m, in, in]}", "takes one argument"),
        ("workflow: {out: [functionsApply, in]}", "a list of callees"),
        ("workflow: {out: {}}", "must be a list"),
        ("workflow: {out: in, in: out}", "cannot name a step"),
        ("workflow: {out: &a [id, *a]}", "nested too deeply"),
        ("{functions: {f: a.b.C}, workflow: {out: in}}", "MODULE:FUNCTION"),
        ("{models: {m: {}}, workflow: {out: in}}", "url of model m"),
        ("{models: {m: m}, ensemble: {method: median}}", "method must be"),
        ("{models: {m: m}, ensemble: {speed: 1}}", "no field 'speed'"),
        ("ensemble: {}", "needs `models`"),
        ("name: a", "either `workflow` or `ensemble`"),
        ("{", "neither JSON nor YAML"),
    ],
)
def test_a_wrong_definition_is_explained(text, cause):
    with pytest.raises(BadRequest, match=cause):
        parse(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('// Mine\n{"workflow": {"out": "in"}}', "it has a comment at line 1"),
        ('{\n  /* Mine */\n  "workflow": {"out": "in"}}', "it has a comment at line 2"),
        ('{"name": "a", /* Mine */ "workflow": {"out": "in"}}', "it has a comment at line 1"),
        ('{"name": "a"\n "workflow": {}}', "Expecting ',' delimiter: line 2"),
    ],
)
def test_a_json_file_is_explained_as_json(text, cause):
    with pytest.raises(BadRequest, match=f"workflow.json is not JSON: {cause}"):
        parse(text, "workflow.json")


def test_a_comment_that_yaml_takes_for_an_unused_key_is_accepted():
    text = '{"name": "a", "workflow": {"out": "in"},\n // The end\n}'
    assert parse(text, "workflow.json").name == "a"


@given(st.lists(st.lists(st.integers(0, 50), max_size=3), min_size=1, max_size=8))
def test_any_graph_gives_its_value_and_runs_each_needed_step_once(edges):
    names = ["in", *(f"s{index}" for index in range(1, len(edges))), "out"]
    uses = {names[index + 1]: [names[each % (index + 1)] for each in row] for index, row in enumerate(edges)}
    ran, needed = [], set()

    def call(step, arguments):
        ran.append(step.name)
        return Payload.of(1 + sum(parsed(arguments)))

    def expected(name):
        needed.add(name)
        return 1 + sum(map(expected, uses.get(name, [])))

    assert run({name: ["f", *arguments] for name, arguments in uses.items()}, call) == expected("out")
    assert sorted(ran) == sorted(needed - {"in"})


@pytest.mark.parametrize(
    ("replies", "merged"),
    [([[1, 2], [1, 3], [2, 3]], [1, 3]), ([[[0.0, 1]], [[1.0, 1]], [[0.5, 1]]], [[0.5, 1]])],
)
def test_applied_callees_run_together_and_ensemble_merges_them(replies, merged):
    together = threading.Barrier(3, timeout=20)

    def call(step, arguments):
        together.wait()
        return Payload.of({"predictions": replies["mnf".index(step.callee)]})

    steps = {"out": ["ensemble", ["functionsApply", ["m", "n", "f"], ["id", "in"]]]}
    assert run(steps, call) == {"predictions": merged}


def test_a_failure_names_its_step_and_keeps_its_status():
    def call(step, arguments):
        if step.callee == "n":
            raise Error("no", 418)
        return arguments[0]

    with pytest.raises(Error, match=r"step b \(n\) failed: no") as caught:
        run({"a": ["m", "in"], "b": ["n", "in"], "out": ["f", "a", "b"]}, call)
    assert caught.value.status == 418


@pytest.mark.parametrize(
    ("reply", "sent"),
    [
        (Payload(b'{"predictions": [1], "id": "x"}', None), {"instances": [1]}),
        (Payload.of({"outputs": {"y": [1]}}), {"inputs": {"y": [1]}}),
        (Payload.of({"instances": [1], "outputs": 2}), {"instances": [1], "outputs": 2}),
        (Payload(b"1,2", "text/csv"), "1,2"),
        (Payload(b"\xff", None), b"\xff"),
        ([Payload.of(1), Payload.of("a")], [1, "a"]),
    ],
)
def test_a_result_becomes_a_request(reply, sent):
    assert as_input(reply).parsed() == sent
