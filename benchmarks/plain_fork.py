"""`python -m benchmarks.plain_fork FOLDER COUNT` prints the median time, in ms, to fork, load and predict."""

import gc
import os
import statistics
import sys
import time

from benchmarks.served import work


def fork_ms(folder: str, row: list[float]) -> float:
    (answered, answer), start = os.pipe(), time.perf_counter()
    if not (child := os.fork()):
        os.write(answer, repr(work.load(folder)(row)).encode())
        os._exit(0)
    os.close(answer)
    if not os.read(answered, 1):
        raise RuntimeError("the fork gave no answer")
    elapsed = time.perf_counter() - start
    os.close(answered)
    os.waitpid(child, 0)
    return elapsed * 1e3


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    import numpy as np
    import sklearn.ensemble  # noqa: F401

    sample = np.load(f"{sys.argv[1]}/sample.npz")["x"].tolist()
    gc.freeze()
    print(statistics.median(fork_ms(sys.argv[1], sample) for _ in range(int(sys.argv[2]))))
