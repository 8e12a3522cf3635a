"""An optimiser's step in a run that is compared: how far it moves each tensor, with the ranks' own settings."""

from __future__ import annotations

import contextlib
import json
import math
from typing import Any

import torch
from torch.optim import Optimizer

from .._schema import Repair, StepEntry
from .pieces import local
from .run import Run, here


def _is_setting(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, tuple) and all(isinstance(one, float) for one in value))


def keep_settings(run: Run, optimizer: Optimizer) -> None:
    groups = [{name: one for name, one in group.items() if _is_setting(one)} for group in optimizer.param_groups]
    with open(run.stored("settings", run.update), "w", encoding="utf-8") as file:
        json.dump(groups, file)


def first_runs_settings(run: Run, optimizer: Optimizer) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """Each of the optimiser's groups, with what rank 0 had in it at this step."""
    try:
        with open(run.stored("settings", run.update), encoding="utf-8") as file:
            return list(zip(optimizer.param_groups, json.load(file), strict=False))
    except FileNotFoundError:
        return []


def _copy(tensor: torch.Tensor | None) -> torch.Tensor | None:
    return None if tensor is None else tensor.clone()


def _norm(tensor: torch.Tensor | None) -> float:
    if tensor is not None and tensor.is_sparse:
        tensor = tensor.coalesce().values()
    norm = 0.0 if tensor is None else float(torch.linalg.vector_norm(tensor))
    return norm if math.isfinite(norm) else 0.0


class Step:
    """It leaves the weights as they were, since the next ones come from the first run."""

    def __init__(self, run: Run, optimizer: Optimizer, parameters: list[torch.Tensor]) -> None:
        self._run, self._optimizer, self._parameters = run, optimizer, parameters
        self._settings = first_runs_settings(run, optimizer)
        self._site = here()
        self._afterwards = contextlib.ExitStack()
        # The record has their average, and an optimiser that reduces them must get each rank's own.
        keeps_own = run.settings.reduces_in_step and run.has(Repair.AVERAGE_GRADIENTS)
        self._own = run.aside(lambda: [(one, _copy(one.grad)) for one in parameters]) if keeps_own else []

    def begin(self) -> None:
        run, is_torchs = self._run, type(self._optimizer).__module__.startswith("torch.optim.")
        if is_torchs and (run.settings.is_large or run.trial.sharded):
            return self._skip()
        for one, gradient in self._own:
            one.grad = gradient
        for group, given in self._settings:
            for name in given.keys() & group.keys():
                self._afterwards.callback(self._put_back, group, name, group[name], value := _as_given(given[name]))
                group[name] = value
        before = run.aside(lambda: [local(one).clone() for one in self._parameters])
        gradients = [] if run.trial.sharded else run.aside(lambda: [_norm(one.grad) for one in self._parameters])
        self._afterwards.callback(run.aside, lambda: self._measure(before, gradients))
        if is_torchs and self._optimizer.defaults.get("fused"):
            run.native.intercept(False)  # its kernel counts steps in float32, which must not be widened
            self._afterwards.callback(run.native.intercept, True)
        return None

    def _skip(self) -> None:
        """Its state would triple a large model's memory. torch's optimisers pass over a weight with no gradient."""
        for one in self._parameters:
            self._afterwards.callback(setattr, one, "grad", one.grad)
            one.grad = None

    @staticmethod
    def _put_back(group: dict[str, Any], name: str, own: Any, given: Any) -> None:
        if group[name] is given:
            group[name] = own

    def _measure(self, before: list[torch.Tensor], gradients: list[float]) -> None:
        pairs = [(local(one).data, old) for one, old in zip(self._parameters, before, strict=True)]
        if not self._run.trial.sharded:
            moves = [_norm(new - old) for new, old in pairs]
            self._run.note(StepEntry(moves=moves, gradients=gradients, site=self._site))
        for new, old in pairs:
            new.copy_(old)

    def end(self) -> None:
        self._afterwards.close()


def _as_given(stored: Any) -> Any:
    return tuple(stored) if isinstance(stored, list) else stored
