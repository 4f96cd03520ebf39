"""How a workflow's instance reaches models."""

import dataclasses
from collections.abc import Callable

from mms.catalog import Trait
from mms.client.client import Client
from mms.core import attributes
from mms.core.errors import Error, NotFound
from mms.ipc.messages import Request, Response, error_text
from mms.ipc.plan import InstanceSpec
from mms.ipc.state import ModelRecord
from mms.workflows.payload import Payload

_CALLERS = "x-mms-workflows"
# These speak of the workflow and its reply, and would mislead a member.
_NOT_PASSED_ON = ("accept", "accept-encoding", "content-type", "content-length", attributes.HEADER)


class _Client(Client):
    """Also finds what no caller can name: a member by its key, and one instance by `@ID`."""

    def loads(self, name: str) -> list[ModelRecord]:
        models = self.state().models
        if (member := models.get(name)) and member.is_member:
            return member.member_loads or [member]
        if not name.startswith("@"):
            return super().loads(name)
        for model in models.values():
            if found := [each for each in model.ready if f"@{each.id}" == name]:
                return [dataclasses.replace(model, instances=found)]
        raise NotFound("The instance that gave this id has ended.")

    def _label(self, name: str) -> str | None:
        member = self.state().models.get(name)
        return member.own_name if member and member.is_member else super()._label(name)


class Calls:
    def __init__(self, spec: InstanceSpec) -> None:
        plan = spec.plan
        self._name, self._keys = plan.name, plan.options.keys
        self._client = _Client(plan.options.server, spec.paths)

    def check_for_loop(self, request: Request) -> None:
        """Workflows that call each other by name can be made into a cycle after they are registered."""
        if self._name in (callers := request.headers.get(_CALLERS, "").split()):
            raise Error(f"the workflows form a cycle: {' -> '.join([*callers, self._name])}", 508)

    def model(self, callee: str, payload: Payload, origin: Request, is_over: Callable[[], bool]) -> Payload:
        """Call a model on behalf of `origin`. Raises Error, also for a reply with an error's status."""
        headers = {name: value for name, value in origin.headers.items() if name not in _NOT_PASSED_ON}
        headers[_CALLERS] = f"{headers.get(_CALLERS, '')} {self._name}".strip()
        headers["content-length"] = str(len(payload.body))
        if payload.content_type:
            headers["content-type"] = payload.content_type
        request = Request(payload.body, headers, origin.query, path=origin.path, deadline=origin.deadline)
        return _payload(self._client.invoke(self._keys.get(callee, callee), request, caller_left=is_over))

    def sibling(self, instance_id: str, request: Request) -> Payload:
        """Hand a request to another instance of this workflow."""
        (model,) = self._client.loads(address := f"@{instance_id}")
        if model.name != self._name or Trait.MEMBERS not in model.traits:
            raise NotFound(f"This id is not from {self._name}.")
        return _payload(self._client.ask_model(address, request))


def _payload(reply: Response) -> Payload:
    raise_for_status(reply)
    return Payload(reply.read(), reply.content_type)


def raise_for_status(reply: Response) -> None:
    if reply.status >= 400:
        raise Error(error_text(reply.read()), reply.status)
