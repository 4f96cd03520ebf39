"""What happened, and whether that passes."""

import threading
from collections import Counter

from tests.soak.clients import ABSENT, KILLED_TWICE, LOST, RESENT, RIGHT, WRONG
from tests.soak.levels import TOLERANCES

FAILED_CALL = "failed management calls"
UNCLEAN = "faults in the server's log or exit"
_FAULTS = (WRONG, LOST, FAILED_CALL, UNCLEAN)
_MAX_EXAMPLES = 5


class Report:
    def __init__(self):
        self.before, self.after, self.slowest_s = {}, {}, 0.0
        self._counts = Counter(dict.fromkeys((RIGHT, ABSENT, KILLED_TWICE, RESENT, *_FAULTS), 0))
        self._lock = threading.Lock()

    def count(self, what, detail=""):
        with self._lock:
            self._counts[what] += 1
            if what in _FAULTS and self._counts[what] <= _MAX_EXAMPLES:
                print(f"{what}: {detail:.400}", flush=True)

    def failures(self):
        risen = [name for name, most in TOLERANCES.items() if self.after[name] > self.before[name] + most]
        return [name for name in _FAULTS if self._counts[name]] + risen

    def table(self):
        lines = [f"{name:36}{count:8}" for name, count in self._counts.items()]
        lines.append(f"{'slowest request (s)':36}{self.slowest_s:8.2f}\n")
        lines.append(f"{'with no models':36}{'before':>8}{'after':>8}{'may rise':>10}")
        lines += [
            f"{name:36}{self.before[name]:8}{self.after[name]:8}{most:10}"
            for name, most in TOLERANCES.items()
        ]
        return "\n".join(lines)
