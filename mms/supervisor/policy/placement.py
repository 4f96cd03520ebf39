"""Which GPU an instance gets."""

from collections.abc import Mapping, Sequence

from mms.core.errors import BadRequest, Exhausted, Resource
from mms.core.units import MIB

CONTEXT_BYTES = 630 * MIB  # A process holds this much on an H200 before it has loaded anything.


def visible(uuids: Mapping[int, str], variable: str | None) -> list[int]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves. As in CUDA, the first bad entry ends the list."""
    if variable is None:
        return list(uuids)
    gpus: list[int] = []
    for entry in map(str.strip, variable.split(",")):
        is_uuid = entry.startswith("GPU-")
        named = [
            gpu for gpu, uuid in uuids.items() if (uuid.startswith(entry) if is_uuid else entry == str(gpu))
        ]
        if len(named) != 1 or named[0] in gpus:
            break
        gpus += named
    return gpus


def asked_for(device: str, gpus: Sequence[int]) -> list[int]:
    """The GPUs that a list or `*` names, whether or not they exist."""
    if device in ("auto", "cpu"):
        return []
    return list(gpus) if device == "*" else list(dict.fromkeys(map(int, device.split(","))))


def choose(device: str, free: Mapping[int, int], siblings: Sequence[int | None], needs: int) -> int | None:
    """A GPU, or None for the CPU.

    `free` has each GPU's bytes less those of loads under way, `siblings` the GPUs of the model's other
    instances, and `needs` the bytes that this one will take.
    """
    if device == "cpu" or (device == "auto" and not free):
        return None
    if not free:
        raise BadRequest(
            f"device is {device}, but the server has no GPU: "
            "there is no NVIDIA driver, or CUDA_VISIBLE_DEVICES leaves none"
        )
    allowed = asked_for(device, list(free)) or list(free)
    if missing := [gpu for gpu in allowed if gpu not in free]:
        known = ", ".join(map(str, free))
        raise BadRequest(f"device is {device}, but there is no GPU {missing[0]}. The server's GPUs: {known}")
    fitting = [gpu for gpu in allowed if free[gpu] >= needs]
    if not fitting:
        left = ", ".join(f"GPU {gpu} has {max(free[gpu], 0) // MIB} MiB free" for gpu in allowed)
        raise Exhausted(
            f"the model needs about {needs // MIB} MiB on a GPU, and {left}",
            Resource.GPU_MEMORY,
            needs - max(free[gpu] for gpu in allowed),
        )
    return min(fitting, key=lambda gpu: (0 if device == "auto" else siblings.count(gpu), -free[gpu]))
