"""A runtime runs tensors. Each is a module here, and a row of `mms.catalog.RUNTIMES`."""

import importlib

from mms.catalog import Trait
from mms.core.errors import StatusError
from mms.instance.runtimes.batch_limits import batch_policy
from mms.ipc.plan import InstanceSpec
from mms.tensors.model_set import ModelSet, Servable


def load_versions(spec: InstanceSpec, models: ModelSet) -> None:
    """Fill `models` with every version of the plan. Call it on the main thread. Raises Error."""
    plan = spec.plan
    if Trait.TENSORS not in plan.traits:
        return
    module = importlib.import_module(plan.runtime.module)
    if Trait.CHILD_SERVER in plan.traits:
        module.start(spec, models)
        return
    policy, faults = batch_policy(spec), []
    for name, paths in plan.servables.items():
        for version, path in sorted(paths.items(), reverse=True):
            try:
                runtime = module.load(path, spec)
            except StatusError as error:
                raise error.reworded(f"Cannot load version {version} of {name}: {error}") from None
            if fault := runtime.fault():
                print(fault := f"Version {version} of {name} can never answer: {fault}")
                faults += [fault] if version == max(paths) else []
            models.add(servable := Servable(name, version, runtime, policy))
            servable.try_batching()
    if len(faults) == len(plan.servables):
        models.fault = next(iter(faults), None)
