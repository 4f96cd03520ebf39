"""Importing this has TorchScript build the tables that it otherwise builds in each process's first calls.

It starts no thread, draws no random number and does not touch CUDA.
"""

import contextlib
import io
import sys
import warnings

if torch := sys.modules.get("torch"):
    # Another version may refuse any of this, and its instances then do the work themselves.
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        _function = torch.jit.CompilationUnit("def f(x):\n    return x.mm(x).relu()\n").f
        _module = torch.jit.load(io.BytesIO(_function.save_to_buffer()))
        for _ in range(2):  # The first call profiles, and the second optimises.
            _module(torch.ones(1, 1, requires_grad=True))
