"""For a model that is only user code."""

from typing import NoReturn

from mms.core.errors import NotFound
from mms.ipc.plan import InstanceSpec


class NoRuntime:
    def __init__(self, spec: InstanceSpec) -> None:
        self._name = spec.plan.name

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise NotFound(f"Model {self._name} is a Python handler, and has no TF Serving API.")

    rest = signature = predict = infer = _refuse

    def close(self) -> None:
        pass


start = NoRuntime
