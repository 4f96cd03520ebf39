"""A model in memory: its versions, its handler and its ports, joined as the catalog's rows say."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from mms.catalog import COMPARE, PROTOCOLS, RECENT, TFS_REST, Trait
from mms.core import signature
from mms.core.errors import Error, NotFound
from mms.instance import imports, user_code
from mms.instance.conventions import Handler
from mms.instance.recent import RecentRequests
from mms.instance.runtimes import load_versions
from mms.ipc import samples
from mms.ipc.messages import Request, Response
from mms.ipc.plan import InstanceSpec, Plan
from mms.tensors.model_set import ModelSet


class LoadedModel:
    def __init__(self, spec: InstanceSpec) -> None:
        """Call on the main thread. Raises what the runtime or the user's code raises."""
        self._plan = plan = spec.plan
        if Trait.USER_CODE in plan.traits:
            user_code.prepare(plan)
        if plan.import_path:
            _enter_folder(plan)
        self._models = ModelSet(plan.runtime.noun, plan.name, plan.single_model)
        self._models.version, self._models.config = plan.version, plan.tensor_config
        self._ports = None
        self.recent = RecentRequests()
        if Trait.PORTS in plan.traits and Trait.CHILD_SERVER not in plan.traits:
            from mms.instance.ports import Ports  # Only these models need gRPC.

            # The ports are bound first, because a load is long enough for another program to take them.
            self._ports = Ports(spec, self._models)
        load_versions(spec, self._models)
        if self._ports:
            self._ports.start()
        self._native = self.handled = frozenset(plan.convention.operations)
        if self._native:  # The handler comes last, because user code may call the model as it is imported.
            self._handler: Handler = importlib.import_module(plan.convention.module).load(spec, self._models)
            self.handled |= {row.name for row in PROTOCOLS.values() if row.adapts_handlers}
        if self._models.fault:
            raise Error(self._models.fault)

    def answer(self, request: Request) -> Response | Error:
        """This may also raise, with any exception."""
        operation = request.operation
        if operation in self._native:
            return self._handler([request])[0]
        if operation in self.handled:
            return self.handle([request])[0]
        if operation == RECENT:
            return Response(self.recent.exchange(request.body))
        if operation == COMPARE:
            return self._compare(request)
        row = PROTOCOLS.get(operation)
        if not (row and row.module and self._models.versions):
            lacking = (row or PROTOCOLS[TFS_REST]).noun
            raise NotFound(f"Model {self._plan.name} is {self._models.noun}, and has no {lacking}.")
        response: Response = _protocol(operation).answer(request, self._models)
        return response

    def handle(self, requests: list[Request]) -> Sequence[Response | Error]:
        """Give the handler requests whose operations are in `handled`.

        A protocol's `adapt` makes its request an invocation, and returns what converts the response.
        """
        operations = [each.operation for each in requests]
        converters: dict[int, Callable[[Response | Error], Response | Error]] = {
            place: _protocol(each.operation).adapt(each, self._models)
            for place, each in enumerate(requests)
            if each.operation not in self._native
        }
        results = list(self._handler(requests))
        for place, convert in converters.items():
            requests[place].operation = operations[place]
            try:
                results[place] = convert(results[place])
            except Exception as cause:
                results[place] = user_code.as_error(cause)
        return results

    def _compare(self, outer: Request) -> Response:
        from mms.instance import comparison

        ((request, expected),) = samples.unpack(outer.body)
        request.deadline, request.version = outer.deadline, outer.version
        try:
            if isinstance(found := self.answer(request), Error):
                raise found
            found.body = found.read()
        except Exception as cause:
            return Response(samples.Verdict(user_code.as_error(cause).status).pack())
        status = samples.status_of(request, found)
        verdict = comparison.compare(request, expected, found) if expected and status < 400 else None
        return Response((verdict or samples.Verdict(status)).pack(), after_response=found.after_response)

    @property
    def notes(self) -> list[str]:
        return self._models.notes

    def signatures(self) -> dict[str, Any]:
        """The signatures of each model's newest version, in a form that a frame can carry."""
        return {
            name: signature.to_builtins(self._models.get(name).signatures) for name in self._models.versions
        }

    def close(self) -> None:
        if self._ports:
            self._ports.close()
        if self._models.child:
            self._models.child.close()


@functools.cache
def _protocol(operation: str) -> ModuleType:
    return importlib.import_module(PROTOCOLS[operation].module)


def _enter_folder(plan: Plan) -> None:
    for module in plan.server_modules:
        importlib.import_module(module)
    imports.activate(plan.import_path)
    if plan.source_copies:
        imports.read_sources_from(plan.source_copies)
    os.chdir(plan.folder)
    # Bytecode is checked by size and whole seconds, so a quickly edited script could run stale.
    sys.dont_write_bytecode = True
