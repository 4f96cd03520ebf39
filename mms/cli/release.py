"""What the commands about a model's versions share."""

import argparse
from typing import Any

from mms.cli import output, remote


def change(arguments: argparse.Namespace, changes: dict[str, object]) -> int:
    server = remote.Remote(arguments)
    if changes:
        server.call("PUT", remote.model_path(arguments.name, None), timeout=None, json=changes)
    release = read(server, arguments.name)
    output.print_result(arguments.json, release, description(release))
    return 0


def read(server: remote.Remote, name: str) -> Any:
    """None from a server that is too old to tell."""
    return server.call("GET", remote.model_path(name, None), params={"release": "true"}).get("release")


def description(release: dict[str, Any]) -> str:
    rows: list[tuple[object, ...]] = [
        ("VERSION", "STATE", "SHARE", "REQUESTS", "ERRORS", "QUEUE", "COMPUTE", "NOTE")
    ]
    shadow = release["shadow"] or {}
    for each in release["versions"]:
        roles = {release["pin"]: "pinned", shadow.get("version"): "shadow"}
        note = f"stopped: {each['stopped']}" if each["stopped"] else roles.get(each["version"])
        figures = each["requests"], each["errors"], _time(each["queueMs"]), _time(each["computeMs"])
        rows.append((each["version"], each["status"], _percent(each["share"]), *figures, note))
    lines = [output.table(rows)]
    if shadow:
        agreement = _percent(shadow["agreement"]) or "none"
        lines.append(
            f"Shadow {shadow['version']}: {shadow['requests']} copies, {agreement} agree,"
            f" largest difference {shadow['largestDifference']:.3g}, {shadow['errors']} errors,"
            f" {shadow['dropped']} dropped, {_time(shadow['latencyMs']) or 'no time'} on average"
        )
    if release["replay"]:
        lines.append(f"Replay: {release['replay']}")
    return "\n".join(lines)


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share * 100:.4g}%"


def _time(milliseconds: float | None) -> str | None:
    return None if milliseconds is None else f"{milliseconds:.{1 if milliseconds >= 1 else 2}f}ms"
