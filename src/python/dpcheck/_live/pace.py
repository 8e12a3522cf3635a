"""Decides when a script has run for long enough."""

from __future__ import annotations

from pathlib import Path

from .run import Run

_WITHOUT_EPOCHS = 48  # updates
_MOST_BACKWARDS = 256
_MOST_CALLS_IN_A_STEP = 2000  # a decoder may be called once for each token


class Pace:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.has_epochs = False
        self.weights = 0
        self.calls = 0  # since the last backward

    def _most_updates(self) -> int:
        run = self._run
        if not run.trial.watch or run.settings.full_passes:
            return run.trial.steps
        least, affordable = run.settings.steps, run.settings.weight_updates // (self.weights + 1)
        wanted = run.trial.steps if self.has_epochs else _WITHOUT_EPOCHS
        if run.settings.whole_passes:
            return min(run.trial.steps, 4 * max(least, affordable))
        if run.backwards > _MOST_BACKWARDS:
            wanted = least
        return min(run.trial.steps, max(least, min(wanted, affordable)))

    def before_call(self, trains: bool) -> None:
        self.calls += 1
        self.stop_if_over(trains)

    def _share_weights(self) -> None:
        """Ranks with unequal parts of a model must still stop together."""
        run = self._run
        if run.watches and run.world > 1 and run.step == 1:
            with open(run.stored("count", run.rank), "a", encoding="ascii") as file:
                print(self.weights, file=file)
        if run.watches and run.world > 1 and run.step == 3:
            counts = (Path(run.stored("count", rank)) for rank in range(run.world))
            self.weights = max(
                [self.weights, *(int(n) for one in counts if one.exists() for n in one.read_text().split())]
            )

    def stop_if_over(self, trains: bool) -> None:
        """What follows the last update, such as validation, still runs."""
        run = self._run
        is_over = run.step >= self._most_updates() and (trains or run.backwards == 0)
        if is_over or self.calls > _MOST_CALLS_IN_A_STEP or run.backwards > _MOST_BACKWARDS * (run.step + 2):
            run.stop()

    def after_update(self) -> None:
        self._share_weights()
        if self._run.compares and self._run.step >= self._run.trial.steps:
            self._run.stop()
