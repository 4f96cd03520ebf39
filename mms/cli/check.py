"""`mms check` loads a model with the server's own code, without a front end, and reports on it."""

import asyncio
import dataclasses
import os
import textwrap
from pathlib import Path
from typing import Any

from mms.catalog import TFS_REST, Trait
from mms.cli.arguments import Parser, resolve_settings
from mms.client.client import Client
from mms.core import attributes, logs
from mms.core.errors import Code, Error
from mms.core.registration import Registration
from mms.core.samples import Sample, sample_request
from mms.core.signature import from_builtins
from mms.core.tfs_routes import Route
from mms.ipc import batching_notes
from mms.ipc.messages import Request
from mms.ipc.paths import Paths
from mms.ipc.plan import Plan
from mms.settings.server import Settings
from mms.supervisor.assembly import supervising
from mms.supervisor.resources import folders

_MAX_REPLY = 200
_REFUSED_INPUT = (Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION, Code.OUT_OF_RANGE)


def run(argv: list[str]) -> int:
    parser = Parser("check", "Load the model at PATH as the server would, and try a prediction.")
    parser.add_argument("path", metavar="PATH", help="A folder or an archive.")
    parser.add_settings()
    arguments = parser.parse_args(argv)
    arguments.multi_model = arguments.multi_model or False  # This overrides the environment.
    # The state folder and the instances' ports may belong to a running server.
    settings = dataclasses.replace(resolve_settings(arguments), state_dir=None, port_range=None)
    # The report has the warnings, and a failed load is raised, so the log would only repeat them.
    logs.configure(
        settings.log_level if arguments.log_level else "critical", settings.log_format, settings.token
    )
    with folders.claim(None) as paths:
        passed = asyncio.run(_check(settings, paths, arguments.path))
    print("OK" if passed else "FAILED")
    return 0 if passed else 1


async def _check(settings: Settings, paths: Paths, path: str) -> bool:
    async with supervising(settings, paths) as supervisor:
        model = await supervisor.load(Registration("model", path))
        assert model.plan
        # The client blocks, and it needs this loop to answer if an instance dies.
        signatures = model.signatures
        notes = (*model.notes, *batching_notes.of(paths, (each.id for each in model.instances)))
        return await asyncio.to_thread(
            _Report(
                Client(settings, paths),
                dataclasses.replace(model.plan, notes=notes),
                signatures,
                settings.port,
            ).write,
            model.instances[0].record().start or "",
        )


def _say(label: str, text: str) -> None:
    print(f"{label:<11}{textwrap.indent(text, ' ' * 11).lstrip()}", flush=True)


class _Report:
    def __init__(self, client: Client, plan: Plan, signatures: dict[str, Any], port: int) -> None:
        self._client, self._plan, self._signatures = client, plan, signatures
        self._origin = f"http://localhost:{port}"

    def write(self, start: str) -> bool:
        """Print it all, and return False if something must change before the model is served."""
        plan = self._plan
        _say("Handler", self._handler())
        _say("Start", start)
        for note in plan.notes:
            _say("Note", note)
        if not plan.servables:
            _say("Model", f"{plan.name}: loaded, with no SavedModel")
            _say("Trial", "none, because there is no signature to make a request from")
        results = [self._model(name, sorted(versions)) for name, versions in plan.servables.items()]
        return all(results)

    def _handler(self) -> str:
        plan = self._plan
        if Trait.USER_CODE not in plan.traits:
            return "none: requests go straight to the model"
        if not plan.entry:
            return plan.convention.name
        # An archive's files are in a temporary folder, whose name would tell the reader nothing.
        inside = Path(plan.entry).is_relative_to(plan.folder)
        return (
            f"{os.path.relpath(plan.entry, plan.folder) if inside else plan.entry} ({plan.convention.name})"
        )

    def _model(self, name: str, versions: list[int]) -> bool:
        print()
        is_default = name == self._plan.name
        _say("Model", f"{name} (the default)" if is_default and len(self._plan.servables) > 1 else name)
        latest = f" (requests go to {versions[-1]})" if len(versions) > 1 else ""
        _say("Versions", ", ".join(map(str, versions)) + latest)
        signatures = from_builtins(self._signatures[name])
        if columns := signatures and signatures[0].matrix_columns:
            _say("Columns", textwrap.shorten(columns, _MAX_REPLY))
        for each in signatures:
            inputs = (f"  input  {key}: {spec}" for key, spec in each.inputs.items())
            outputs = (f"  output {key}: {spec}" for key, spec in each.outputs.items())
            _say("Signature", "\n".join([each.name, *inputs, *outputs]))
        if not signatures:
            _say("Problem", "it has no signature. Use model.export(), or give tf.saved_model.save signatures")
            return False
        if not (sample := sample_request(signatures[0])):
            _say("Trial", "none, because no JSON request can be made up for these inputs")
            return True
        if Trait.USER_CODE in self._plan.traits:
            _say(
                "Request", "the handler's own format is unknown, so this goes to the model below the handler"
            )
            _say("", sample.curl(self._origin + Route(name).path))
        else:
            headers = () if is_default else (f"{attributes.HEADER}: tfs-model-name={name}",)
            _say("Request", sample.curl(f"{self._origin}/invocations", *headers))
        return self._trial(name, sample)

    def _trial(self, name: str, sample: Sample) -> bool:
        try:
            request = Request(sample.body.encode(), path=Route(name).path, operation=TFS_REST)
            reply = " ".join(self._client.invoke(name, request).read().decode(errors="replace").split())
        except Error as error:
            if error.code in _REFUSED_INPUT and sample.guessed:
                _say("Trial", f"inconclusive: the model refused made-up data, so try real data.\n{error}")
                return True
            _say("Problem", f"a request that fits {sample.signature} failed: {error}")
            return False
        _say("Trial", reply[:_MAX_REPLY] + (" ..." if len(reply) > _MAX_REPLY else ""))
        return True
