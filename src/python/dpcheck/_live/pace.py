"""Decides which updates are computed, which are skipped, and when a script has run for long enough.

Note [Skipping ahead]
After its first updates a script goes on without computing: a loader repeats a batch, a model repeats its outputs, and
backward and the step do nothing. The script's own counters, branches and collectives run as they would, so they reach
step 500, the fourth epoch and the end in seconds. A few updates on the way are computed, to see whether the ranks still
agree. Evaluations are computed too.

A round is the updates of one turn of the loop, such as a critic's and a generator's. It is computed or skipped whole.
Ranks must decide alike without a word between them, so only counts of updates decide, and the clock only ever stops.

Where true epochs would not end in time, they end early from some update on.
"""

from __future__ import annotations

import time
import weakref
from pathlib import Path
from typing import Any

from .._schema import CourseEntry, PhaseEntry, Site
from .run import Run

_FIRST_UPDATES = 72  # that are computed
_MOST_BACKWARDS = 256  # in those
_MOST_CALLS_IN_A_STEP = 5000  # a decoder may be called once for each token
_WHOLE_UPDATES = 600  # that are skipped before epochs end early
_WHOLE_UPDATES_OF_LARGE = 32
_WHOLE_UPDATES_OF_JOIN = 192  # which are all computed
_LATER_UPDATES = 1600
_SHORT_EPOCH = 16  # batches
_SHORT_COMPUTED_EPOCH = 4
_ROUNDS_OF_SAMPLE = 2
_LONGEST_ROUND = 16
_MOST_PHASES = 64
JOIN = "it trains under `Join`"


class Pace:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.has_epochs = False
        self.weights = 0
        self.calls = 0  # since the last backward or the start of an epoch
        self.obstacle = ""
        self.round_began = 0
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._closer = 0  # the id of the optimiser whose step ends a round
        self._backwards_of_update = 1
        self._next_sample = self._sampled_rounds = 0
        self._change: tuple[Site, bool] | None = None  # in this round
        self._phases = 0
        self._last_drift: PhaseEntry | None = None
        self._first_skipped, self._skipping_began = -1, 0.0
        self._has_short_epochs = self._is_out_of_time = False
        run.at_finish.append(self._note)

    @property
    def is_large(self) -> bool:
        """Even the user's own layers are too slow to run while skipping."""
        return 30 * self.weights > self._run.settings.many_weights

    @property
    def _skips(self) -> bool:
        return self._run.settings.skips_ahead and not self.obstacle

    @property
    def _affordable(self) -> int:
        return max(self._run.settings.steps, self._run.settings.weight_updates // (self.weights + 1))

    @property
    def _first_updates(self) -> int:
        most = min(_FIRST_UPDATES, self._affordable, _MOST_BACKWARDS // self._backwards_of_update)
        return max(self._run.settings.steps, most)

    @property
    def _whole_epochs_until(self) -> int:
        if given := self._run.settings.whole_epochs_until:
            return given
        if self.obstacle == JOIN:
            return min(_WHOLE_UPDATES_OF_JOIN, self._affordable // 2)
        if not self._skips:
            return self._first_updates // 3
        return self._whole_updates

    @property
    def _whole_updates(self) -> int:
        return self._first_updates + (_WHOLE_UPDATES_OF_LARGE if self.is_large else _WHOLE_UPDATES)

    @property
    def _last_update(self) -> int:
        if given := self._run.settings.last_update:
            return given
        if not self._skips:
            return self._whole_epochs_until + 2 * self._first_updates // 3 + 1
        # A script without epochs cannot have them shortened, and must still be followed for a while.
        return (
            self._whole_epochs_until + _LATER_UPDATES
            if self.has_epochs
            else max(self._whole_epochs_until, self._whole_updates)
        )

    def forbid_skipping(self, why: str) -> None:
        """For all ranks, which need not all do what stands in the way."""
        if not self.obstacle and self._run.active:
            self.obstacle = why
            Path(self._run.agreed("obstacle")).write_text(why, encoding="utf-8")

    def ends_epoch(self, batches: int, usual: int) -> bool:
        """Ranks whose epochs differ a little in length keep that difference.

        `usual` is the last whole epoch's length.
        """
        cycle = _SHORT_EPOCH if self._skips or self._affordable >= _FIRST_UPDATES else _SHORT_COMPUTED_EPOCH
        ends = (
            self._run.update + self._run.dropped >= self._whole_epochs_until
            and batches >= cycle // 2
            and (batches - usual) % cycle == 0
        )
        if ends and not self._has_short_epochs:
            self._has_short_epochs = True
            self._run.mute()
        return ends

    def before_call(self, trains: bool) -> None:
        self.calls += not self._run.repeats_batch
        self.stop_if_over(trains)

    def stop_if_over(self, trains: bool) -> None:
        """What follows the last update, such as validation, still runs."""
        run = self._run
        goes_on = run.trial.watch or run.trial.printed
        is_over = (run.step >= len(run.trial.batches) and not run.trial.printed) or (
            goes_on and run.update >= self._last_update
        )
        is_over |= (
            run.trial.watch and not self._skips and not run.trial.notes_state and run.update >= 8 * self._affordable
        )
        if run.trial.watch and run.has_skipped:
            patience = run.settings.skip_seconds * (1 if trains else 3)
            self._is_out_of_time = time.monotonic() - self._skipping_began > patience
        is_stuck = self.calls > _MOST_CALLS_IN_A_STEP or run.backwards > _MOST_BACKWARDS * (run.update + 2)
        if (is_over and (trains or run.backwards == 0)) or is_stuck or self._is_out_of_time:
            run.stop()

    def note_change(self, site: Site, is_new_line: bool = False) -> None:
        if self._change is None or is_new_line:
            self._change = site, is_new_line

    def note_other_loss(self, site: Site) -> None:
        """The loss has changed on the same batch and outputs.

        A ramped weight changes it in every step, so only the first and the last change are noted.
        """
        if self._last_drift is None:
            self.note_change(site)
        self._last_drift = PhaseEntry(
            site=site, first=self.round_began + self._run.dropped, count=1, has_new_line=False
        )

    def _share_weights(self) -> None:
        """Ranks with unequal parts of a model must still decide alike."""
        run = self._run
        if run.watches and run.world > 1 and run.update == 1:
            with open(run.agreed("count", run.rank), "a", encoding="ascii") as file:
                file.write(f"{self.weights}\n")  # a script may have replaced `print`
        if run.watches and run.world > 1 and run.update == 3:
            counts = (Path(run.agreed("count", rank)) for rank in range(run.world))
            self.weights = max(
                [self.weights, *(int(n) for one in counts if one.exists() for n in one.read_text().split())]
            )

    def after_update(self, optimizer: Any = None) -> None:
        run = self._run
        if run.update == 1:
            self._backwards_of_update = max(run.backwards, 1)
        self._share_weights()
        if run.compares and run.step >= len(run.trial.batches) and not run.trial.printed:
            run.stop()
        if run.trial.notes_state and run.update >= run.settings.first_of_state + run.settings.updates_of_state:
            run.stop()
        if optimizer is None:
            self.forbid_skipping("it has no optimiser")
        elif optimizer not in self._optimizers:
            self._optimizers.add(optimizer)
            self._closer = id(optimizer)
        if optimizer is None or id(optimizer) == self._closer or run.update - self.round_began >= _LONGEST_ROUND:
            self._closer = id(optimizer)
            self._end_round()
            self._begin_round()

    def _end_round(self) -> None:
        run, count = self._run, self._run.update - self.round_began
        if self._last_drift is not None and self._last_drift.first == self.round_began + run.dropped:
            self._last_drift.count = count
        if self._change is not None and run.trial.watch and self._phases < _MOST_PHASES:
            self._phases += 1
            site, has_new_line = self._change
            run.note(
                PhaseEntry(
                    site=site, first=self.round_began + run.dropped, count=max(count, 1), has_new_line=has_new_line
                )
            )
        self._change, self.round_began = None, run.update

    def _is_computed(self) -> bool:
        run, update = self._run, self._run.update
        if not run.trial.watch:
            return run.step < len(run.trial.batches) and update >= run.trial.batches[run.step]
        if run.trial.notes_state and update >= run.settings.first_of_state:
            return True
        if update >= self._next_sample:
            stride = 128 if update < 1024 else 512
            self._next_sample = (update // stride + 1) * stride
            self._sampled_rounds = _ROUNDS_OF_SAMPLE if run.step < self._affordable else 0
        self._sampled_rounds -= 1
        return update < self._first_updates or self._sampled_rounds >= 0

    def _begin_round(self) -> None:
        run = self._run
        skips = not self._is_computed() and self._skips
        if skips and not run.has_skipped and (found := Path(run.agreed("obstacle"))).exists():
            self.obstacle, skips = found.read_text(encoding="utf-8") or "another rank cannot", False
        if skips and not run.has_skipped:
            self._first_skipped, self._skipping_began, run.has_skipped = run.update, time.monotonic(), True
            run.mute()
        run.skipping = skips
        run.engine.set_skipping(skips)

    def _note(self) -> None:
        run = self._run
        self._end_round()
        if self._last_drift is not None and run.trial.watch:
            run.note(self._last_drift)
        run.note(
            CourseEntry(
                first_skipped=self._first_skipped,
                skipped=run.update - max(run.step, 0),
                seconds=time.monotonic() - self._skipping_began if run.has_skipped else 0,
                whole_epochs_until=self._whole_epochs_until,
                has_short_epochs=self._has_short_epochs,
                is_out_of_time=self._is_out_of_time,
                obstacle=self.obstacle,
            )
        )
