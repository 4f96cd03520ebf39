"""The routes, flags, settings, metrics and public names that the release offered."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.released.records import check_offered, read
from tests.support.packing import write_files
from tests.support.system import MMS

# It runs apart, so that it sees the `mms` that the command runs and not the one beside these tests.
PUBLIC_NAMES = """
import importlib, inspect, json

def parameters(function):
    return {
        each.name: [place, each.kind.name, "required" if each.default is each.empty else repr(each.default)]
        for place, each in enumerate(inspect.signature(function).parameters.values())
    }

found = {}
for name in ("mms.service", "mms.context", "mms.metrics.dimension", "mms.metrics.metrics_store"):
    module = importlib.import_module(name)
    for own in module.__all__:
        cls = getattr(module, own)
        for member, function in inspect.getmembers(cls, inspect.isfunction):
            if member == "__init__" or not member.startswith("_"):
                found[f"{name}.{own}.{member}"] = parameters(function)
print(json.dumps(found))
"""
MEASURED = """
    from mms.metrics.dimension import Dimension

    def handle(data, context):
        if data and data[0]["body"] == "exit":
            __import__("os")._exit(1)
        context.metrics.add_counter("Calls", 1, dimensions=[Dimension("Stage", "pre")])
        context.metrics.add_time("Load time", 2)
        context.metrics.add_size("Image", 3, unit="kB")
        context.metrics.add_percent("Hits", 4)
        context.metrics.add_metric("Distance", 5, unit="km")
        context.metrics.add_error("Failures", "a message")
        return data and ["done"] * len(data)
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout


def names(values):
    """A set in the form that may gain members."""
    return dict.fromkeys(sorted(values), True)


def test_routes_and_their_parameters(multi):
    offered = {
        f"{method.upper()} {path}": names(
            f"{each['in']} {each['name']}" for each in operation.get("parameters", ())
        )
        for path, methods in multi.get("/openapi.json").json()["paths"].items()
        for method, operation in methods.items()
    }
    check_offered("routes", offered)


def test_commands_and_their_flags():
    commands = re.findall(r"^  (\w+) ", output(MMS, "--help"), re.MULTILINE)
    with ThreadPoolExecutor(4) as pool:
        helps = dict(zip(commands, pool.map(lambda each: output(MMS, each, "--help"), commands), strict=True))
    defaults = dict(re.findall(r"^  (--\w+)=(.*)", helps.pop("engine"), re.MULTILINE))
    offered = {
        f"engine {flag}": "by the CPUs" if flag.endswith("_threads") else each
        for flag, each in defaults.items()
    }
    for command, text in helps.items():
        spellings = ", ".join(re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE)).split(", ")
        offered[command] = {each.split()[0]: "value" if " " in each else "switch" for each in spellings}
    check_offered("flags", offered)


def test_settings_with_their_defaults_and_variables():
    # Another test holds this page to the server's own declarations.
    package = Path(output(sys.executable, "-P", "-c", "import mms; print(mms.__file__)").strip()).parent
    page = (package.parent / "docs/settings.md").read_text()
    rows = re.findall(r"^\| `(--\S+) ?(.*?)` \| `?(.*?)`? \| .* \| (.*) \|$", page, re.MULTILINE)
    offered = {
        flag: {
            "default": default,
            "choices": names(value.split(r"\|") if value.islower() or "_RECORD" in value else ()),
            "variables": names(re.findall(r"SAGEMAKER_\w+", variables)),
        }
        for flag, value, default, variables in rows
    }
    check_offered("settings", offered)


def test_metrics_with_their_types_and_labels(start_server, child_engine, new_folder):
    store = write_files(new_folder(), {"a/handler.py": MEASURED, "b/handler.py": MEASURED})
    flags = ("--store", store, "--max-models", 1, "--batch-size", 2, "--max-batch-delay", 1)
    server = start_server(*flags, "--http-workers", 1, env=child_engine)
    # These cause an eviction and a restart.
    for name, body, is_answered in [("a", "", True), ("b", "exit", False), ("b", "", True), ("b", "", True)]:
        assert server.invoke(name, json=body).ok == is_answered
    reply = server.get("/metrics")
    offered = {"content type": reply.headers["Content-Type"].partition(";")[0]}
    for family in text_string_to_metric_families(reply.text):
        for sample in family.samples:
            entry = offered.setdefault(sample.name, {"type": family.type, "labels": {}})
            entry["labels"] |= names(sample.labels)
            if "le" in sample.labels:
                entry.setdefault("buckets", {})[str(float(sample.labels["le"]))] = True
    check_offered("metrics", offered)


def test_public_names_and_signatures():
    offered = json.loads(output(sys.executable, "-P", "-c", PUBLIC_NAMES))
    check_offered("public_names", offered)
    for name, released in read("public_names").items():
        added = {key: each for key, each in offered[name].items() if key not in released}
        assert not [
            key for key, (_, kind, default) in added.items() if default == "required" and "VAR" not in kind
        ]
