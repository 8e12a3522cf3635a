"""Decides when a script has made enough steps. A step of a model is a backward pass that reaches it."""

from __future__ import annotations

from .watched import Watched

DEFAULT_STEPS = 8
_PATIENCE = 25  # times the steps, for accumulation and for an evaluation before training
_MOST_CALLS_IN_A_STEP = 2000  # a decoder may be called once for each token
_EVALUATIONS = 2  # of each model between two steps


class Pace:
    def __init__(self, steps: int) -> None:
        self.steps = steps or DEFAULT_STEPS
        self.has_optimizer = False
        self._steps_given = steps > 0
        self._calls_since_backward = 0

    def note_backward(self) -> None:
        self._calls_since_backward = 0

    def wants(self, model: Watched, training: bool) -> bool:
        model.evaluations = 0 if training else model.evaluations + 1
        return model.evaluations <= (_EVALUATIONS if model.backwards else self.steps)

    def is_enough(self, models: list[Watched], training: bool) -> bool:
        """Asked before each call."""
        self._calls_since_backward += 1
        most = max(model.backwards for model in models)
        if most >= self.steps and (most >= _PATIENCE * self.steps or all(self._is_seen(one, most) for one in models)):
            return training or self._calls_since_backward > _EVALUATIONS
        if training and (self.has_optimizer or most > 0):
            return self._calls_since_backward > _MOST_CALLS_IN_A_STEP
        only_evaluates = self._steps_given and not training and not self.has_optimizer and most == 0
        return self._calls_since_backward > self.steps * (1 if only_evaluates else _PATIENCE)

    def _is_seen(self, model: Watched, most: int) -> bool:
        # Some faults show only in the second step, and ranks must agree only when they update.
        least = min(self.steps, 2)
        if not model.wants_gradients or model.backwards == 0:
            return not model.wants_gradients or most >= 2 * self.steps
        accumulates = model.kind == "ddp" and self.has_optimizer and model.updates < least
        return model.backwards >= least and not accumulates
