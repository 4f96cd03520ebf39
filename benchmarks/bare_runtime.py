"""The engine's call with no server around it: `python -m benchmarks.bare_runtime MODEL`.

For each line of input, runs the model for that many seconds and prints the median call in milliseconds.
"""

import statistics
import sys
import time

from benchmarks.models import saved_model
from benchmarks.traffic import matches
from mms.core.signature import DEFAULT_SIGNATURE
from mms.engine.flags import Flags
from mms.engine.runtime import load
from mms.tensors.model_set import Servable


def main(name: str) -> None:
    model = saved_model(name)
    servable = Servable(name, 1, load(str(model.saved_model), Flags()), None)
    for line in sys.stdin:
        times_ms = []
        end = time.perf_counter() + float(line)
        while (start := time.perf_counter()) < end:
            (y,) = servable.run(DEFAULT_SIGNATURE, {"x": model.x}).values()
            times_ms.append((time.perf_counter() - start) * 1e3)
            if not matches(y, model.y):
                sys.exit("the bare runtime gave a wrong answer")
        print(statistics.median(times_ms), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
