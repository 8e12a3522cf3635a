"""What stands in for a model's calls and for backward while a script skips ahead: see Note [Skipping ahead]."""

from __future__ import annotations

import collections
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .._adapter import frames
from .leaves import leaves, map_leaves, tensors
from .pace import Pace
from .run import Run

_RUNS: list[Run] = []  # this process's


def copy_tensors(value: Any) -> Any:
    """The script may change them in place."""
    if type(value) is torch.Tensor:
        return value.clone()
    return map_leaves(value, lambda _, leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf)


def _is_skipping() -> bool:
    return any(run.active and run.skipping for run in _RUNS)


def skippable(step: Callable[..., Any]) -> Callable[..., Any]:
    """It holds nothing of the run, since an optimiser's class may be pickled with a model."""

    @functools.wraps(step)
    def maybe_step(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_skipping():
            return step(optimizer, *args, **kwargs)
        closure = args[0] if args else kwargs.get("closure")
        with torch.enable_grad():
            return closure() if callable(closure) else None

    return maybe_step


def _outline(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    found = args if not kwargs and all(type(one) is torch.Tensor for one in args) else leaves((args, kwargs)).values()
    return tuple(
        (one.shape, one.dtype) if isinstance(one, torch.Tensor) else one if isinstance(one, bool) else type(one)
        for one in found
    )


def _is_users(module: nn.Module) -> bool:
    file = getattr(sys.modules.get(type(module).__module__), "__file__", None)
    return file is None or frames.owner_of(file) is frames.Owner.USER or bool(module._forward_hooks)


class Outputs:
    """While skipping, the outermost modules that can be left out repeat their last outputs.

    The user's code around them runs.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._kept: dict[tuple[Any, ...], tuple[nn.Module, Any]] = {}
        self._bytes = 0
        self._turns: collections.Counter[int] = collections.Counter()
        self._repeatable: weakref.WeakKeyDictionary[nn.Module, bool] = weakref.WeakKeyDictionary()
        self._inside = False

    def begin_batch(self) -> None:
        self._turns.clear()

    def forget(self) -> None:
        self._kept.clear()
        self._bytes = 0

    def call(self, module: nn.Module, call: tuple[Any, Any], compute: Callable[[], Any], takes_users: bool) -> Any:
        if self._inside or not self._may_repeat(module, takes_users):
            return compute()
        self._turns[id(module)] += 1
        key = id(module), module.training, self._turns[id(module)], _outline(*call)
        if key in self._kept:
            return copy_tensors(self._kept[key][1])
        collectives, self._inside = self._run.collectives, True
        try:
            with self._run.journal.waiting(), self._run.constant_draws():
                output = compute()
        finally:
            self._inside = False
        # Another rank may have to compute where this one need not.
        if self._run.collectives != collectives:
            self._repeatable[module] = False
            return output
        if self._bytes > self._run.settings.kept_bytes:
            self.forget()
        self._bytes += sum(one.numel() * one.element_size() for one in tensors(output).values())
        self._kept[key] = module, copy_tensors(output)
        return output

    def _may_repeat(self, module: nn.Module, takes_users: bool) -> bool:
        # A framework may have put the user's whole step in the place of `forward`.
        if "forward" in vars(module):
            return False
        if module not in self._repeatable:
            is_whole = takes_users or isinstance(module, nn.DataParallel) or not any(map(_is_users, module.modules()))
            self._repeatable[module] = is_whole and next(module.parameters(), None) is not None
        return self._repeatable[module]


class Repeats:
    def __init__(self, run: Run, pace: Pace) -> None:
        self._run, self._pace = run, pace
        _RUNS.append(run)
        self.of_training, self.of_evaluation = Outputs(run), Outputs(run)
        self._current: Outputs | None = None
        self._without_gradient: weakref.WeakKeyDictionary[nn.Module, set[str]] = weakref.WeakKeyDictionary()
        self._groups: dict[int, Any] = {}  # whose ranks the next backward would reduce over
        self._zeros: dict[int, torch.Tensor] = {}

    @property
    def is_on(self) -> bool:
        return self._current is not None

    def call(self, module: nn.Module, call: tuple[Any, Any], compute: Callable[[], Any]) -> Any:
        assert self._current is not None
        return self._current.call(module, call, compute, self._pace.is_large or self._current is self.of_evaluation)

    def _through(self, outputs: Outputs, wrapper: Any, call: tuple[Any, Any], compute: Callable[[], Any]) -> Any:
        self._current = outputs
        try:
            return self.call(wrapper, call, compute) if isinstance(wrapper, nn.DataParallel) else compute()
        finally:
            self._current = None

    def evaluate(self, wrapper: Any, call: tuple[Any, Any], compute: Callable[[], Any]) -> Any:
        return self._through(self.of_evaluation, wrapper, call, compute)

    def train(self, wrapper: Any, call: tuple[Any, Any], compute: Callable[[], Any]) -> Any:
        """Without gradients, so that no wrapper waits for a backward pass. The loss must still seem to have some."""
        with torch.no_grad():
            output = self._through(self.of_training, wrapper, call, compute)
        if getattr(wrapper, "require_backward_grad_sync", False) and torch.is_grad_enabled():
            self.expect_reduction(wrapper.process_group)
            wrapper.require_forward_param_sync = True  # as after any call that trains: the next sends the buffers
        plain = self._without_gradient.get(wrapper.module, ())

        def attach(path: str, leaf: Any) -> Any:
            wants = isinstance(leaf, torch.Tensor) and leaf.is_floating_point() and path not in plain
            return leaf.detach().requires_grad_().clone() if wants and torch.is_grad_enabled() else leaf

        return map_leaves(output, attach)

    def expect_reduction(self, group: Any) -> None:
        self._groups[id(group)] = group

    def see_output(self, module: nn.Module, output: Any) -> None:
        """Of a training call that was computed."""
        self._without_gradient[module] = {path for path, one in tensors(output).items() if not one.requires_grad}

    def backward(self, parameters: list[torch.Tensor]) -> None:
        """Scalers and the script's own code take gradients to be there."""
        for one in parameters:
            if one.grad is None and one.requires_grad:
                if (zeros := self._zeros.get(id(one))) is None or zeros.shape != one.shape or zeros.dtype != one.dtype:
                    zeros = self._zeros[id(one)] = torch.zeros_like(one)
                one.grad = zeros
        groups, self._groups = self._groups, {}
        # The first run has checked that these collectives pair, so a compared run need not wait for the other ranks.
        for group in groups.values() if self._run.watches and self._run.world > 1 and not self._pace.obstacle else ():
            self._run.engine.skip_reduction(group)
        self.of_training.begin_batch()

    def end_skipping(self) -> None:
        """A backward pass would add to them."""
        self._zeros.clear()
