"""A Python scenario: its names, checked, and its batches."""

from __future__ import annotations

import copy
import importlib.util
import inspect
import numbers
import os
import pickle
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from ..virtual_gpu import _libraries
from . import frames, initial_weights, state
from .errors import ScenarioError
from .model import Model
from .wrappers import WRAPPERS


def _seed(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)


def _positional_count(function: Callable[..., Any]) -> int:
    parameters = inspect.signature(function).parameters.values()
    return sum(one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD) for one in parameters)


def _has_own_examples(source: Any) -> bool:
    plain = isinstance(source, DataLoader) and type(source).__iter__ is DataLoader.__iter__
    return plain and source.batch_sampler is not None and not isinstance(source.dataset, IterableDataset)


class Scenario:
    # Only the replay of a script changes these.
    sees_loss = True
    entry = ""
    read_attributes: Sequence[tuple[str, str]] = ()  # of submodules; compared as buffers are

    @property
    def hidden_libraries(self) -> list[str]:
        return sorted(_libraries.hidden)

    def __init__(self, names: dict[str, Any], new_model: Callable[[], Any] | None = None) -> None:
        self._names = names
        for required in ("model", "batches"):
            if required not in names:
                raise ScenarioError(f"a scenario needs `{required}`")
        self._new_model = new_model or (lambda: names["model"])
        self._build_seed = 0
        self._draws_on_gpu = False
        self.step, self.wrap, self.shard, self.collate = map(self._function, ("step", "wrap", "shard", "collate"))
        self.shard_place = frames.definition_of(self.shard)
        self._collates_itself = self.collate is not None
        self.strategies, self.accept, self.expect = map(self._words, ("strategies", "accept", "expect"))
        self.batch_dim = self._whole_number("batch_dim", 0) or 0
        self.steps = self._whole_number("steps", 1)
        self.hard_splits = None if names.get("hard_splits") is None else bool(names["hard_splits"])
        if self.step is not None and _positional_count(self.step) < 3:
            raise ScenarioError("`step` takes (model, batch, device)")
        if isinstance(names["batches"], Iterator):
            raise ScenarioError("`batches` is an iterator, which can be read only once; make it a function or a list")
        # A step may count in a global, and every run must begin alike.
        plain = (numbers.Number, str, list, dict, set)
        self._reset_globals = state.save_names(
            names, lambda name, value: isinstance(value, plain) and not name.startswith("__")
        )

    def _function(self, name: str) -> Any:
        if self._names.get(name) is not None and not callable(self._names[name]):
            raise ScenarioError(f"`{name}` must be a function, not {type(self._names[name]).__name__}")
        return self._names.get(name)

    def _words(self, name: str) -> list[str]:
        words = self._names.get(name) or []
        words = [words] if isinstance(words, str) else words
        if not isinstance(words, (list, tuple, set)) or not all(isinstance(word, str) for word in words):
            raise ScenarioError(f"`{name}` must be a string or a list of strings")
        return list(words)

    def _whole_number(self, name: str, least: int) -> int | None:
        number = self._names.get(name)
        if number is not None and (not isinstance(number, int) or not least <= number <= 1_000_000):
            raise ScenarioError(f"`{name}` must be a whole number from {least} on, not {number!r}")
        return number

    def read_batches(self, seed: int) -> Iterator[Any]:
        _seed(seed)
        source = self._names["batches"]
        source = source() if callable(source) else source
        if not self._collates_itself and _has_own_examples(source):
            self.collate = source.collate_fn
            return ([source.dataset[index] for index in indices] for indices in source.batch_sampler)
        return iter(source) if self.collate is None else map(list, source)

    @staticmethod
    def fresh_copy(batch: Any) -> Any:
        try:
            return copy.deepcopy(batch)
        except (TypeError, RuntimeError, pickle.PicklingError):
            return copy.copy(batch)

    def build(self, session: Any, seed: int) -> Model:
        self._build_seed = seed
        return Model(self, session)

    def new_module(self, device: torch.device) -> nn.Module:
        self._reset_globals()
        _seed(self._build_seed)
        if self._draws_on_gpu:
            with initial_weights.DrawOnCpu():
                return self._construct(device)
        before = initial_weights.generator_states()
        module = self._construct(device)
        if initial_weights.generator_states() == before:
            return module
        del module
        self._draws_on_gpu = True
        return self.new_module(device)

    def _construct(self, device: torch.device) -> nn.Module:
        module = given = self._new_model()
        if not isinstance(given, nn.Module):
            parameters = inspect.signature(given).parameters
            required = [
                one for one in parameters.values() if one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD
            ]
            module = (
                given(device=device) if "device" in parameters else given(device) if len(required) == 1 else given()
            )
        if not isinstance(module, nn.Module):
            raise ScenarioError(f"`model` must give a torch.nn.Module, not {type(module).__name__}")
        # A module that the scenario keeps would carry one run's device and state into the next.
        if any(module is value for value in self._names.values()):
            module = copy.deepcopy(module)
        unwrapped: nn.Module = module.module if isinstance(module, WRAPPERS) else module
        return unwrapped

    def take_step(self, model: Model, batch: Any) -> torch.Tensor | None:
        carried = (model.carried,) if _positional_count(self.step) > 3 else ()
        loss = self.step(model.wrapped, batch, model.device, *carried)
        if isinstance(loss, numbers.Real):
            return torch.tensor(float(loss), dtype=torch.float64)
        if loss is not None and not isinstance(loss, torch.Tensor):
            raise ScenarioError(f"`step` must return the loss or None, not {type(loss).__name__}")
        return loss


def load_file(path_bytes: bytes) -> Scenario:
    path = os.fsdecode(path_bytes)
    sys.path[:0] = [os.path.dirname(path), os.getcwd()]
    sys.argv = [path]
    sys.dont_write_bytecode = True
    # Not the file's own name, which may be that of a module that it imports.
    spec = importlib.util.spec_from_loader("dpcheck_scenario", None, origin=path)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__file__ = path
    with open(path, "rb") as file:
        source = file.read()
    is_utf16 = source.startswith((b"\xff\xfe", b"\xfe\xff"))
    _seed(0)
    exec(compile(source.decode("utf-16") if is_utf16 else source, path, "exec", dont_inherit=True), vars(module))
    return Scenario(vars(module))


def load_pickled(path: bytes) -> Scenario:
    """Live objects, from a private file that this user's own dpcheck.check() has just written."""
    with open(path, "rb") as file:
        search_path, pickles = pickle.load(file)
    sys.path[:] = search_path
    assert isinstance(pickles, Mapping)
    names = {name: pickle.loads(data) for name, data in pickles.items() if name != "model"}
    return Scenario({**names, "model": None}, lambda: pickle.loads(pickles["model"]))
