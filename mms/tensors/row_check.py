"""Decides which calls to one signature may be merged, from trials that run beside the requests."""

import collections
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from mms.core.signature import Tensors
from mms.tensors import merging, trial_rows
from mms.tensors.row_trial import Clearance, FailsMerged, MixesRows, Trial

_MAX_LAYOUTS = 1024
_FIRST_SIZE = 32  # Larger batches are tried once they occur.
_MAX_EXAMPLES = 8
_AUDITED_BATCHES = frozenset(64**power for power in range(6))
_MAX_REST = 50  # After a trial, the next waits for up to this many times its duration.
_PATIENT_TRIALS = 3


@dataclass(eq=False, slots=True)
class Layout:
    """Calls whose inputs have the same types and row shapes, or the same ranks if they are to be padded."""

    is_padded: bool
    clearance: Clearance | None = None
    is_refused: bool = False
    batches: int = 0
    trials: int = 0
    next_trial: float = 0.0


class RowCheck:
    """It is thread-safe. `report` is told why merging is off, or None when it no longer is.

    It must be shown only rows that have been answered, because a trial repeats them many times.
    """

    def __init__(
        self, trial: Trial, max_size: int, pads: bool, report: Callable[[str | None], object]
    ) -> None:
        self.is_off = False  # Once a model has mixed rows, no later trial can clear it.
        self._trial, self._max_size, self._pads, self._report = trial, max_size, pads, report
        self._layouts: dict[Hashable, Layout] = {}
        self._recent: collections.deque[Tensors] = collections.deque(maxlen=_MAX_EXAMPLES // 2)
        self._has_note = False
        self._busy = threading.Lock()  # The thread of a trial releases it.

    def cleared_layout(self, inputs: Tensors) -> Layout | None:
        for is_padded in (True, False) if self._pads else (False,):
            if (layout := self._layouts.get(_key(inputs, is_padded))) and layout.clearance:
                return layout
        return None

    def try_made_up(self, row: Tensors, wait_s: float) -> None:
        """Hold a trial before there is any request."""
        if (layout := self._layout(row, False)) and self._busy.acquire(blocking=False):
            self._start(layout, [row], 1, is_real=False).join(wait_s)

    def offer(self, inputs: Tensors) -> None:
        """Learn from a call that has no cleared layout. It never waits."""
        if not self._busy.acquire(blocking=False):
            return
        alike = [row for row in self._recent if _key(row, True) == _key(inputs, True)]
        same = [row for row in alike if _key(row, False) == _key(inputs, False)]
        is_padded = self._pads and len(same) < len(alike)
        self._start_if_due(self._layout(inputs, is_padded), inputs, alike if is_padded else same)

    def admits(self, layout: Layout, merged: Tensors) -> bool:
        """Whether a trial has covered a batch of this size and with values as large."""
        if self.is_off or not (clearance := layout.clearance):
            return False
        return all(
            len(tensor) <= clearance.rows and clearance.holds(name, tensor) for name, tensor in merged.items()
        )

    def learn(self, layout: Layout, merged: Tensors, was_admitted: bool) -> None:
        """Try the rows of a batch that no trial had covered, and now and then those of another."""
        layout.batches += was_admitted
        if (not was_admitted or layout.batches in _AUDITED_BATCHES) and self._busy.acquire(blocking=False):
            self._start_if_due(layout, merged, [])

    def can_split(self, layout: Layout, outputs: Tensors, rows: int) -> bool:
        """Whether the outputs of a merged run have the shapes that they had in the trial."""
        if not (clearance := layout.clearance):
            return False
        for name, tensor in outputs.items():
            if tensor.shape != (rows, *clearance.row_shapes[name]):
                self._refuse(layout, f"the shape of output {name} depends on the values in the batch")
                return False
        return not self.is_off

    def _layout(self, inputs: Tensors, is_padded: bool) -> Layout | None:
        key = _key(inputs, is_padded)
        if len(self._layouts) < _MAX_LAYOUTS:
            self._layouts.setdefault(key, Layout(is_padded))
        return self._layouts.get(key)

    def _start_if_due(self, layout: Layout | None, inputs: Tensors, others: Sequence[Tensors]) -> None:
        """The caller holds `_busy`."""
        if self.is_off or layout is None or layout.is_refused or time.monotonic() < layout.next_trial:
            self._busy.release()
            return
        examples = _examples(inputs, layout.clearance)
        self._recent.append(examples[0])
        self._start(layout, [*examples, *others], merging.count_rows(inputs), is_real=True)

    def _start(self, layout: Layout, examples: list[Tensors], rows: int, is_real: bool) -> threading.Thread:
        size = min(self._max_size, max(_FIRST_SIZE, 2 * rows))
        thread = threading.Thread(target=self._hold, args=(layout, examples, size, is_real), daemon=True)
        try:
            thread.start()
        except RuntimeError:  # The process has no thread to spare, and a later call tries again.
            self._busy.release()
        return thread

    def _hold(self, layout: Layout, examples: list[Tensors], size: int, is_real: bool) -> None:
        began = time.monotonic()
        try:
            if clearance := self._trial.judge(examples, size, layout.clearance):
                layout.clearance = clearance if self._pads or not layout.is_padded else None
            self._report_doubt(layout)
        except FailsMerged as finding:
            layout.clearance, layout.is_refused = None, True
            if not any(each.clearance for each in list(self._layouts.values())):
                self._has_note = True
                self._report(str(finding))
        except MixesRows as finding:
            self._refuse(layout, str(finding))
        finally:
            now = time.monotonic()
            layout.next_trial = now + (now - began) * min(layout.trials, _MAX_REST)
            layout.trials += is_real
            self._busy.release()

    def _report_doubt(self, layout: Layout) -> None:
        is_any_cleared = any(each.clearance for each in list(self._layouts.values()))
        is_undecided = not is_any_cleared and (self._has_note or layout.trials >= _PATIENT_TRIALS)
        if is_undecided != self._has_note and not self.is_off:
            self._has_note = is_undecided
            self._report("no rows so far have had answers varied enough to check" if is_undecided else None)

    def _refuse(self, layout: Layout, reason: str) -> None:
        layout.clearance = None
        if layout.is_padded:
            self._pads = False
            reason = f"with padding, {reason}. Requests of equal shapes may still be merged"
        else:
            self.is_off = True
        self._report(reason)


def _key(inputs: Tensors, is_padded: bool) -> Hashable:
    return frozenset((name, t.dtype, t.ndim if is_padded else t.shape[1:]) for name, t in inputs.items())


def _examples(inputs: Tensors, clearance: Clearance | None) -> list[Tensors]:
    """Copies of a few rows, first of all those with the values that no trial has covered."""
    rows, chosen = merging.count_rows(inputs), []
    for name, tensor in inputs.items():
        if tensor.size and not (clearance and clearance.holds(name, tensor)):
            values = np.nan_to_num(trial_rows.magnitudes(tensor))
            chosen += [int(index) * rows // tensor.size for index in (values.argmax(), values.argmin())]
            tried = clearance.gaps[name] if clearance else ()
            chosen += (row for column, row in trial_rows.gaps(tensor).items() if column not in tried)
    indices = list(dict.fromkeys([*chosen, 0, rows // 2, rows - 1]))[:_MAX_EXAMPLES]
    return [{name: tensor[index : index + 1].copy() for name, tensor in inputs.items()} for index in indices]
