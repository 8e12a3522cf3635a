"""Draws from `random` and NumPy, made constant during a step, as the engine does for torch's."""

from __future__ import annotations

import functools
import itertools
import random
import sys
from collections.abc import Callable
from typing import Any

# Set while a step runs, and told of each draw.
on_draw: Callable[[], None] | None = None
_quantile: float | None = None  # near which a uniform draw lies, if not that of the seed 0

_SCALAR = [
    "random",
    "uniform",
    "randint",
    "randrange",
    "choice",
    "choices",
    "sample",
    "gauss",
    "normalvariate",
    "betavariate",
    "expovariate",
]
_ELEMENTWISE = [
    "rand",
    "randn",
    "randint",
    "integers",
    "random",
    "random_sample",
    "uniform",
    "normal",
    "standard_normal",
    "binomial",
    "beta",
    "gamma",
    "exponential",
    "poisson",
    "laplace",
    "gumbel",
    "lognormal",
]


def hold(told: Callable[[], None] | None, quantile: float | None = None) -> None:
    global on_draw, _quantile
    on_draw, _quantile = told, quantile


@functools.cache
def _seed_near(seeded: Callable[[int], Any], quantile: float | None) -> int:
    return (
        0
        if quantile is None
        else next(seed for seed in itertools.count() if abs(seeded(seed).random() - quantile) < 0.01)
    )


def _during_steps(original: Callable[..., Any], constant: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def draw(*args: Any, **kwargs: Any) -> Any:
        if on_draw is None:
            return original(*args, **kwargs)
        on_draw()
        return constant(*args, **kwargs)

    return draw


def _first_draw(seeded: Callable[[int], Any], name: str) -> Callable[..., Any]:
    """What a fresh generator gives first, in every entry."""

    def draw(*args: Any, **kwargs: Any) -> Any:
        drawn = getattr(seeded(_seed_near(seeded, _quantile)), name)(*args, **kwargs)
        repeats = name in _ELEMENTWISE or (name == "choice" and kwargs.get("replace", True) and len(args) < 3)
        if repeats and getattr(drawn, "ndim", 0) > 0 and drawn.size > 0:
            drawn.fill(drawn.flat[0])
        return drawn

    return draw


def _constants(numpy: Any, seeded: Callable[[int], Any]) -> dict[str, Callable[..., Any]]:
    return {name: _first_draw(seeded, name) for name in [*_ELEMENTWISE, "choice"] if hasattr(seeded(0), name)} | {
        "shuffle": lambda *_, **__: None,
        "permutation": lambda items, **_: numpy.arange(items) if numpy.ndim(items) == 0 else numpy.array(items),
    }


def _install_numpy(numpy: Any, unseeded: Callable[[], int]) -> None:
    for name, constant in _constants(numpy, numpy.random.RandomState).items():
        setattr(numpy.random, name, _during_steps(getattr(numpy.random, name), constant))

    default_rng = numpy.random.default_rng

    def method(name: str, constant: Callable[..., Any]) -> Callable[..., Any]:
        original = getattr(numpy.random.Generator, name)
        return _during_steps(original, lambda _, *args, **kwargs: constant(*args, **kwargs))

    methods = {name: method(name, constant) for name, constant in _constants(numpy, default_rng).items()}
    generator = type("Generator", (numpy.random.Generator,), methods)
    numpy.random.default_rng = lambda seed=None: generator(
        default_rng(unseeded() if seed is None else seed).bit_generator
    )


def install(unseeded: Callable[[], int]) -> None:
    """Call it before the scenario's imports, which may bind these functions by name."""
    for name in _SCALAR:
        setattr(random, name, _during_steps(getattr(random, name), _first_draw(random.Random, name)))
    random.shuffle = _during_steps(random.shuffle, lambda _: None)
    if "numpy" in sys.modules:
        _install_numpy(sys.modules["numpy"], unseeded)
