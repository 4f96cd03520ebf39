"""SavedModels, on the embedded engine."""

from mms.engine import capi, runtime
from mms.engine.flags import Flags
from mms.instance import gpu
from mms.ipc.plan import InstanceSpec


def preload() -> None:
    capi.fill_registries()
    capi.trim_heap()


def load(path: str, spec: InstanceSpec) -> runtime.SavedModel:
    settings = spec.plan.settings
    flags = Flags(
        tensorflow_intra_op_parallelism=settings.intra_op_threads,
        tensorflow_inter_op_parallelism=settings.inter_op_threads,
        per_process_gpu_memory_fraction=settings.gpu_memory_fraction,
    )
    model = runtime.load(path, flags)
    if not model.session.has_gpu():
        gpu.fall_back_to_cpu(spec.device, "TensorFlow does not see it; install tensorflow[and-cuda]")
    return model
