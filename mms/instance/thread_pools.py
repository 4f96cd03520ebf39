"""Sizes the OpenMP and BLAS pools of an instance.

Templates have pools of one thread, because a process that has threads cannot be forked.
"""

import os
import sys
import threading
from collections.abc import Callable

from mms.instance import preimported
from mms.ipc.plan import Plan

_APIS = {"OMP_NUM_THREADS": "openmp", "OPENBLAS_NUM_THREADS": "blas"}

_for_each_thread: list[Callable[[], object]] = []


def resize(plan: Plan, is_preloaded: bool) -> None:
    """Call once this process will fork no instance. The model's own environment wins."""
    if is_preloaded and not plan.settings.intra_op_threads:
        return  # The handler has been imported, and may have set limits of its own.
    own = plan.environment | dict(preimported.spec.assignments if preimported.spec else ())
    sizes = {name: size for name, size in plan.thread_pools.items() if name not in own}
    if sizes.items() <= os.environ.items():
        return
    os.environ.update(sizes)
    limits = {_APIS[name]: int(size) for name, size in sizes.items() if size.isdecimal()}
    # Libraries that were imported before the fork have read their variables already.
    if "numpy" in sys.modules or preimported.roots:
        import threadpoolctl

        pools = threadpoolctl.ThreadpoolController()
        pools.limit(limits=limits)
        if size := limits.get("openmp"):
            _for_each_thread.append(lambda: pools.limit(limits=size, user_api="openmp"))
            # PyTorch has taken MKL_NUM_THREADS if that is set.
            if (torch := sys.modules.get("torch")) and "MKL_NUM_THREADS" not in os.environ:
                torch.set_num_threads(size)


def enter_thread() -> None:
    """Call on each thread that runs requests, because OpenMP keeps its limit by thread."""
    if threading.current_thread() is not threading.main_thread():
        for limit in _for_each_thread:
            limit()
