"""A runtime runs tensors. Each is a module here, and a row of `mms.catalog.RUNTIMES`."""

import importlib
import importlib.util

from mms.catalog import RuntimeSpec, Trait
from mms.core.errors import Error, StatusError
from mms.instance.runtimes.batch_limits import batch_policy
from mms.ipc.plan import InstanceSpec
from mms.system.packages import package_of
from mms.tensors.model_set import ModelSet, Servable


def load_versions(spec: InstanceSpec, models: ModelSet) -> None:
    """Fill `models` with every version of the plan. Call it on the main thread. Raises Error."""
    plan = spec.plan
    if Trait.TENSORS not in plan.traits:
        return
    models.default_signature = plan.settings.signature_name or models.default_signature
    if Trait.LIBRARY in plan.traits:
        _require_libraries(plan.runtime)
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
            models.notes += getattr(runtime, "notes", ())
            if plan.settings.signature_name and version == max(paths) and name == plan.name:
                servable.invoke_signature(plan.settings.signature_name)
            if not plan.runtime.defaults:  # Batching that nobody asked for must not slow the load.
                servable.try_batching()
    if len(faults) == len(plan.servables):
        models.fault = next(iter(faults), None)


def _require_libraries(runtime: RuntimeSpec) -> None:
    for package in map(package_of, runtime.imports):
        if not importlib.util.find_spec(package):
            raise Error(f"{runtime.noun} needs {package}: pip install 'mms-server[{runtime.extra}]'")
