import collections
import re
import sys
import textwrap
from typing import Any

from mms.cli import output, release, remote
from mms.core.errors import Error, NotFound

_WHOLE_LIST = 1_000_000  # One page keeps loads and unloads from shifting the entries meanwhile.
_KEYS = {"mms_instances": "instances", "mms_memory_bytes": "memoryUsage", "mms_requests_total": "requests"}
_SAMPLE = re.compile(rf'^({"|".join(_KEYS)})\{{model="([^"]*)".*\}} (\S+)$', re.MULTILINE)


def run(argv: list[str]) -> int:
    parser = remote.Command("ls", "List the models of a running server, or describe one.")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("name", nargs="?", type=remote.model_name, metavar="NAME")
    which.add_argument("--store", action="store_true", help="List the store's entries, loaded or not.")
    arguments = parser.parse_args(argv)
    server = remote.Remote(arguments)
    if arguments.name:
        versions = server.call("GET", remote.model_path(arguments.name, "all"))
        parts = list(map(_description, versions))
        if not arguments.json and (found := release.read(server, arguments.name)):
            parts.append(release.description(found))
        output.print_result(arguments.json, versions, "\n\n".join(parts))
        return 0
    models = _entries(server, "/store" if arguments.store else "/models")
    usage = _usage(server)
    models = [each | {key: usage[each["modelName"], key] for key in _KEYS.values()} for each in models]
    output.print_result(arguments.json, models, _table(models))
    if not models and not arguments.json:
        print("The store is empty." if arguments.store else "No model is loaded.", file=sys.stderr)
    return 0


def _entries(server: remote.Remote, path: str) -> Any:
    try:
        return server.call("GET", path, params={"limit": _WHOLE_LIST})["models"]
    except NotFound:  # Of the two lists, only the store's can be missing.
        raise Error("the server has no store; start it with --store") from None


def _usage(server: remote.Remote) -> collections.Counter[tuple[str, str]]:
    """The figures by model and key. One scrape saves a request for each model."""
    usage: collections.Counter[tuple[str, str]] = collections.Counter()
    for metric, model, value in _SAMPLE.findall(server.send("GET", "/metrics").text):
        usage[model, _KEYS[metric]] += int(float(value))
    return usage


def _table(models: list[dict[str, Any]]) -> str:
    rows: list[tuple[object, ...]] = [("NAME", "STATE", "VERSION", "INSTANCES", "MEMORY", "REQUESTS", "URL")]
    for each in models:
        name = each["modelName"]
        usage = (each["instances"], output.size(each["memoryUsage"]), each["requests"])
        # The figures cover all of a name's versions, so only its first row has them.
        shown = (None,) * len(usage) if name == rows[-1][0] else usage
        rows.append((name, each["status"], each.get("modelVersion"), *shown, each["modelUrl"]))
    return output.table(rows)


def _description(model: dict[str, Any]) -> str:
    facts = {
        "Name": model["modelName"],
        "State": model["status"],
        "Version": ", ".join(each["version"] for each in model["model"]["model_version_status"]),
        "URL": model["modelUrl"],
        "Engine": model["engine"],
        "Instances": f"{len(model['workers'])} (min {model['minWorkers']}, max {model['maxWorkers']})",
        "Batch size": model["batchSize"],
    }
    parts = [output.table(facts.items())]
    if model["workers"]:
        rows = [_instance(each) for each in model["workers"]]
        parts.append(output.table([rows[0].keys(), *(each.values() for each in rows)]))
    if model["lastError"]:
        parts.append(f"Last error\n{textwrap.indent(model['lastError'], '  ')}")
    return "\n\n".join(parts)


def _instance(worker: dict[str, Any]) -> dict[str, object]:
    return {
        "ID": worker["id"],
        "PID": worker["pid"],
        "STATE": worker["status"],
        "MEMORY": output.size(worker["memoryUsage"]),
        "GPU": worker["gpu"],
        "GPU-MEMORY": output.size(worker["gpuMemoryUsage"]),
        "REST": worker["restPort"],
        "GRPC": worker["grpcPort"],
        "STARTED": worker["startTime"],
    }
