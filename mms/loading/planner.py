"""Turns a registration into a plan: settings, requirements, runtime and how its instances start."""

import dataclasses
import os
import shutil
from pathlib import Path

from mms.catalog import Trait
from mms.core.errors import BadRequest
from mms.core.registration import Registration
from mms.core.units import MIB
from mms.ipc.paths import Paths
from mms.ipc.plan import Plan
from mms.loading import dependencies, preimports
from mms.loading.cache import RequirementsCache
from mms.loading.installer import Run
from mms.loading.loader import Loader
from mms.loading.threads import in_thread
from mms.loading.weights import weight_bytes
from mms.settings.model import for_model, read_overrides
from mms.settings.server import Settings
from mms.system import processes

_READ_BY_INTERPRETER = ("LD_", "PYTHON")
_READ_BY_RUNTIMES = ("OMP_", "MKL_", "OPENBLAS_", "TF_", "XLA_", "ORT_", "GRPC_", "PROTOCOL_")
# Threads cost such a model more than they gain, and there may be hundreds of them.
_SMALL_MODEL_BYTES = 8 * MIB
_POOL_SIZES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class Planner:
    """Its methods raise Error with what is wrong."""

    def __init__(self, settings: Settings, paths: Paths, loader: Loader, run: Run) -> None:
        self._settings, self._paths, self._loader, self._run = settings, paths, loader, run
        self._single_model = not settings.multi_model
        self._binary = None if settings.engine == "embedded" else shutil.which(settings.engine_binary)
        if not self._binary and settings.engine == "binary":
            raise BadRequest(f"--engine is binary, but {settings.engine_binary} was not found")

    async def prepare(self, registration: Registration, work: Path, cache: RequirementsCache) -> Plan:
        """`work` is for the model's own files, and is the caller's to remove, as `cache` is to release."""
        overrides = read_overrides(registration.settings)
        detected = await self._loader.detect(registration, work)
        defaults = dataclasses.replace(self._settings.model, **detected.settings)
        settings = for_model(defaults, detected.root, overrides)
        needs = await dependencies.resolve_all(detected, cache, self._run)
        notes = [*detected.notes, *(note for each in needs for note in each.notes)]

        modules = frozenset().union(*(each.modules for each in needs))
        has_tensors = Trait.TENSORS in detected.runtime.traits
        clashes = sorted(dependencies.clashes(modules)) if detected.runtime.has_template else []
        if settings.preload_model and (has_tensors or settings.device not in ("auto", "cpu")):
            notes.append("preload_model is off: it is only for Python handlers on the CPU")
        runtime = detected.runtime
        engine_command: tuple[str, ...] = ()
        if runtime.in_child and (self._binary or clashes):
            stand_in = processes.python_command("mms", "engine", "--host=127.0.0.1")
            runtime, engine_command = runtime.in_child, (self._binary,) if self._binary else tuple(stand_in)
        threads = settings.threads or detected.threads or max(32, min(2 * settings.batch_size, 256))
        # A workflow's folder holds its members, which count for themselves.
        weights = int((settings.weights_mb or 0) * MIB)
        if settings.weights_mb is None and Trait.MEMBERS not in detected.convention.traits:
            weights = await in_thread(lambda _: weight_bytes(detected))
        plan = Plan(
            name=detected.name if self._single_model and detected.name else registration.name,
            version=registration.version or detected.version,
            folder_versions=() if registration.version else detected.folder_versions,
            source=str(detected.source or detected.root),
            fingerprint=detected.fingerprint,
            tensor_config=detected.tensor_config,
            folder=str(detected.root),
            settings=settings,
            single_model=self._single_model,
            runtime=runtime,
            servables=detected.servables,
            engine_command=engine_command,
            convention=detected.convention,
            entry=str(detected.entry) if detected.entry else None,
            options=detected.options,
            job_spec=registration.job_spec,
            descriptors=detected.descriptors,
            import_path=tuple(folder for each in needs for folder in each.import_path),
            notes=tuple(notes),
            conflicts=tuple(conflict for each in needs for conflict in each.conflicts),
            weight_bytes=weights,
            threads=threads,
            batches_requests=detected.batches_requests,
            environment=detected.environment,
        )
        plan = dataclasses.replace(plan, thread_pools=_thread_pools(plan))
        if reason := _why_no_template(plan, clashes):
            return dataclasses.replace(plan, cold_reason=reason)
        wanted = await in_thread(lambda _: preimports.find(plan, detected, self._paths.cache.absolute()))
        return dataclasses.replace(plan, preimports=wanted)


def _why_no_template(plan: Plan, clashes: list[str]) -> str | None:
    """What a template has loaded would beat the model's own copy or setting, in silence."""
    if not plan.settings.use_template:
        return "use_template is off"
    if not processes.IS_LINUX:
        return "only Linux hands a template's forks to the supervisor"
    read_early = _READ_BY_INTERPRETER + (_READ_BY_RUNTIMES if plan.runtime.has_template else ())
    own = clashes + [name for name in plan.environment if name.startswith(read_early)]
    return f"it has its own {', '.join(own)}" if own else None


def _thread_pools(plan: Plan) -> dict[str, str]:
    """The setting wins over the server's environment. With neither, the requests that run share the CPUs."""
    settings, given = plan.settings, {name: os.environ[name] for name in _POOL_SIZES if os.environ.get(name)}
    if not plan.traits & (Trait.USER_CODE | Trait.LIBRARY):
        return given
    calls = plan.threads if Trait.USER_CODE in plan.convention.traits else 1
    at_once = calls * max(settings.min_worker, settings.max_worker or 1)
    is_small = 0 < plan.weight_bytes < _SMALL_MODEL_BYTES
    share = 1 if is_small else max(1, processes.available_cpus() // at_once)
    return {name: str(settings.intra_op_threads or given.get(name) or share) for name in _POOL_SIZES}
