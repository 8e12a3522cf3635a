"""Notes what each line draws in a step before the model's first layer, where it can become input or target."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from typing import Any

import torch

from .._adapter import frames
from .._schema import DrawEntry, Repair
from ..virtual_gpu._rebind import around
from . import examples
from .calls import Calls
from .run import Run, here

_MOST_IN_A_STEP = 5000
_MOST_ELEMENTS = 1 << 26
_SHUFFLES = ("shuffle", "permutation", "randperm", "sample")
_OF_RANDOM = (
    "random",
    "uniform",
    "randint",
    "randrange",
    "choice",
    "choices",
    "gauss",
    "normalvariate",
    "sample",
    "shuffle",
)
_OF_NUMPY = (
    *("rand", "randn", "randint", "integers", "random", "random_sample", "uniform", "normal", "standard_normal"),
    *("binomial", "beta", "poisson", "choice", "shuffle", "permutation"),
)


class Draws:
    def __init__(self, run: Run, calls: Calls) -> None:
        self._run, self._calls = run, calls
        self._drawn: dict[tuple[str, int], DrawEntry] = {}
        self._count = 0
        run.observer.drew = self._drew
        run.at_first_step.append(self._make_room)
        for owner in (random, random.Random):
            self._watch(owner, _OF_RANDOM)
        numpy = sys.modules["numpy"].random
        for source in (numpy, type(numpy.default_rng(0)), self._subclass_state(numpy)):
            self._watch(source, _OF_NUMPY)

    @staticmethod
    def _subclass_state(numpy: Any) -> type:
        """NumPy's own class takes no hooks."""
        plain = numpy.RandomState
        meta = type("AnyState", (type,), {"__instancecheck__": lambda _, one: isinstance(one, plain)})
        numpy.RandomState = state = meta("RandomState", (plain,), {"__module__": "numpy.random"})
        return state  # type: ignore[no-any-return]

    def _make_room(self) -> None:
        self._count = 0

    def _wanted(self) -> bool:
        run = self._run
        return run.watches_rows and run.world > 1 and self._count < _MOST_IN_A_STEP and self._calls.awaits_layer

    def _watch(self, owner: Any, names: tuple[str, ...]) -> None:
        def draw(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if not self._wanted() or frames.owner(sys._getframe(2)) not in (frames.Owner.USER, frames.Owner.LIBRARY):
                return result
            for _ in range(self._note(original.__name__, args[-1] if result is None and args else result)):
                result = original(*args, **kwargs)
            return result

        for name in names:
            if hasattr(owner, name):
                around(owner, name, draw)

    def _drew(self, operation: str, result: torch.Tensor) -> int:
        is_data = type(result) is torch.Tensor and not result.is_meta and result.numel() <= _MOST_ELEMENTS
        is_samplers = sys._getframe(1).f_globals.get("__name__", "").startswith("torch.utils.data.")
        return self._note(operation, result) if is_data and not is_samplers and self._wanted() else 0

    def _note(self, operation: str, result: Any) -> int:
        """Returns how many more times to draw."""
        self._count += 1
        if (site := here()) is None:
            return 0
        is_array = hasattr(result, "shape") and hasattr(result, "dtype")
        shape = list(result.shape) if is_array else [len(result)] if isinstance(result, list) else []
        floating = "float" in str(getattr(result, "dtype", type(result)))
        first = DrawEntry(site=site, shuffles=operation in _SHUFFLES, floating=floating, shape=shape)
        drawn = self._drawn.setdefault((site[0], site[1]), first)
        if isinstance(result, torch.Tensor):
            data = str(self._run.native.digest(result)).encode()
        else:
            data = (
                result.tobytes()
                if is_array
                else repr(result[:64] if isinstance(result, list) else result).encode(errors="replace")
            )
        drawn.count, drawn.digest = drawn.count + 1, examples.digest(data + str(drawn.digest).encode())
        return self._run.rank if self._run.has_at(Repair.OWN_DRAWS, lambda: site) else 0

    def end_step(self) -> None:
        for drawn in self._drawn.values():
            self._run.note(drawn)
        self._drawn, self._count = {}, 0
