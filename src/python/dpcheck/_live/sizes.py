"""Cuts a large model's batches down to a few examples, and thins long sequences and large pictures.

Every run gets the same examples, so the comparison is as sound as on whole batches.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import numbers
import os
import time
import weakref
from typing import Any

import torch
from torch import nn

from .._adapter.values import put_together, take_apart
from .._schema import CutEntry
from .run import Run

_LEAST_LENGTH = 32
_LEAST_SIDE = 192  # of a thinned picture, which a backbone still halves five times
_ENTRIES_OF_POSITION = 1024
_LETTERS_OF_TOKEN = 4
_TIME_FOR_FIRST_RANK = 10.0


def _tokens(value: Any) -> Any:
    """A sequence of whole numbers as a tensor, or None."""
    if isinstance(value, list):
        return torch.tensor(value, device="cpu") if value and all(type(one) is int for one in value) else None
    is_array = type(value) is torch.Tensor or take_apart(value)[0] == "array"
    return torch.as_tensor(value) if is_array and value.ndim == 1 and "float" not in str(value.dtype) else None


def _items(value: Any) -> list[Any]:
    return take_apart(value)[2] if isinstance(value, (tuple, list, dict)) else []


def _positions(value: Any) -> int:
    """About how often a model uses each weight on this example."""
    if isinstance(value, str):
        return len(value) // _LETTERS_OF_TOKEN
    if (tokens := _tokens(value)) is not None:
        return len(tokens)
    if shape := getattr(value, "shape", ()):
        return int(max(math.prod(shape) // _ENTRIES_OF_POSITION, shape[0] if len(shape) == 2 else 1))
    return max(map(_positions, _items(value)), default=1)


def _is_long(value: Any) -> bool:
    return _tokens(value) is not None and len(value) >= _LEAST_LENGTH


def _sides(value: Any) -> tuple[int, ...]:
    """The height and width of the largest picture in it."""
    if type(value) is torch.Tensor:
        return tuple(value.shape[1:]) if value.dim() == 3 and value.size(0) <= 4 else ()
    return max(map(_sides, _items(value)), key=math.prod, default=())


def _thin_pictures(value: Any, sides: tuple[int, ...], stride: int) -> Any:
    """Masks of the same size too. Boxes stay, so they may then lie outside."""
    if isinstance(value, torch.Tensor):
        return value[..., ::stride, ::stride].contiguous() if value.shape[-2:] == sides else value
    items = [_thin_pictures(one, sides, stride) for one in _items(value)]
    return put_together(value, items) if items else value


def _most_stride(example: Any, excess: float) -> int:
    """The stride that gives `excess` times less work, but no picture below the least side."""
    if sides := _sides(example):
        return min(math.ceil(math.sqrt(excess)), min(sides) // _LEAST_SIDE)
    can_thin = _positions(_thin(example, 2)) < _positions(example)
    return math.ceil(excess) if can_thin else 1


def _thin(example: Any, stride: int) -> Any:
    """Every `stride`-th token, so that padding stays in proportion. A number that counts them is scaled too."""
    if sides := _sides(example):
        return _thin_pictures(example, sides, stride)
    sequences = [_tokens(one) for one in _items(example) if _is_long(one)]
    counts = {int(count) for one in sequences for count in (len(one), one.count_nonzero())}

    def thinned(value: Any) -> Any:
        if _is_long(value):
            return value[::stride]
        return -(-int(value) // stride) if isinstance(value, numbers.Integral) and value in counts else value

    return put_together(example, list(map(thinned, _items(example)))) if sequences else thinned(example)


def _read(path: str) -> list[int] | None:
    with contextlib.suppress(FileNotFoundError), open(path, encoding="utf-8") as file:
        return list(json.load(file))
    return None


@dataclasses.dataclass
class Cut:
    """Applied before `collate_fn`. Rank 0's first batch decides for all, or the ranks' rows would differ."""

    path: str  # of the decision: the most rows, or 0, and the stride
    weights: int
    rows: int
    is_first_rank: bool
    most_work: float
    most_work_of_few_rows: float
    may_thin: bool

    def _decide(self, examples: list[Any]) -> list[int]:
        try:
            positions = max(map(_positions, examples))
            excess = self.weights * positions * min(self.rows, len(examples)) / self.most_work_of_few_rows
            stride = max(1, min(_most_stride(examples[0], excess), positions // _LEAST_LENGTH)) if self.may_thin else 1
        except Exception:  # examples of an unknown kind stay whole
            positions, stride = 0, 1
        work = self.weights * positions * len(examples)
        worker = torch.utils.data.get_worker_info()
        if not self.is_first_rank or (worker is not None and worker.id > 0):
            if 4 * work < self.most_work:
                return [0, 1]
            deadline = time.monotonic() + _TIME_FOR_FIRST_RANK
            while not os.path.exists(self.path) and time.monotonic() < deadline:
                time.sleep(0.01)
        is_cut = work > self.most_work and (len(examples) > self.rows or stride > 1)
        with open(draft := f"{self.path}.{os.getpid()}", "w", encoding="utf-8") as file:
            json.dump([self.rows, stride] if is_cut else [0, 1], file)
        with contextlib.suppress(FileExistsError):
            os.link(draft, self.path)
        return _read(self.path) or []

    def __call__(self, examples: list[Any]) -> list[Any]:
        rows, stride = _read(self.path) or self._decide(examples)
        return (
            [_thin(one, stride) if stride > 1 and self.may_thin else one for one in examples[:rows]]
            if rows
            else examples
        )


class Sizes:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._modules: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        nn.modules.module.register_module_parameter_registration_hook(self._see)
        run.at_finish.append(self._note)

    def _see(self, module: nn.Module, *_: Any) -> None:
        self._modules[id(module)] = module

    def count_weights(self) -> int:
        """Frozen ones too, since they cost nearly as much."""
        found = {id(one): one for module in list(self._modules.values()) for one in module._parameters.values()}
        return sum(one.numel() for one in found.values() if one is not None and not nn.parameter.is_lazy(one))

    def cut(self) -> Cut | None:
        run = self._run
        if not run.settings.cuts_batches:
            return None
        rows = 2 if run.world > 1 else 2 * max(torch.cuda.device_count(), 1)
        weights = self.count_weights()
        limits = run.settings.batch_work, run.settings.few_rows_work, run.settings.thins_examples
        return Cut(run.agreed("cut"), weights, rows, run.rank == 0, *limits) if weights else None

    def most_rows(self) -> int:
        """0 if batches are whole."""
        return (_read(self._run.agreed("cut")) or [0])[0]

    def _note(self) -> None:
        rows, stride = _read(self._run.agreed("cut")) or (0, 1)
        if rows:
            self._run.note(CutEntry(rows=rows, stride=stride))
