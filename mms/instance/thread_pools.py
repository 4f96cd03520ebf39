"""Sizes the OpenMP and BLAS pools of user code.

Processes start with pools of one thread, because a process that has threads cannot be forked.
"""

import os
import sys

from mms.catalog import Trait
from mms.ipc.plan import Plan


def resize(plan: Plan, is_preloaded: bool) -> None:
    """Call once this process will fork no instance. The model's own environment wins."""
    if is_preloaded and not plan.settings.intra_op_threads:
        return  # The handler has been imported, and may have set limits of its own.
    sizes = {name: size for name, size in plan.thread_pools.items() if name not in plan.environment}
    if Trait.USER_CODE not in plan.traits or sizes.items() <= os.environ.items():
        return
    os.environ.update(sizes)
    # Libraries that were imported before the fork have read their variables already.
    if "numpy" in sys.modules:
        import threadpoolctl

        apis = {"OMP_NUM_THREADS": "openmp", "OPENBLAS_NUM_THREADS": "blas"}
        limits = {apis[name]: int(size) for name, size in sizes.items() if size.isdecimal()}
        threadpoolctl.threadpool_limits(limits)
        if "openmp" in limits and (torch := sys.modules.get("torch")):
            torch.set_num_threads(limits["openmp"])
