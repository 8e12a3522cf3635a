"""Deals rows where no DataLoader does: a step's batch is what the loop's variables hold when it calls the model.

Each rank keeps the values that have an entry for each row. Reruns change their own in place, until backward.
"""

from __future__ import annotations

import contextlib
import numbers
import os
import pickle
import sys
import traceback
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._adapter import frames
from .._schema import Deal, EnlargedEntry
from . import examples
from .pace import Pace
from .run import Run
from .weights import is_plain

_MOST_ITEMS = 16  # of a container that may be a batch
_MOST_DEPTH = 2
_SIZE_ARGUMENTS = {torch.rand: 0, torch.randn: 0, torch.randint: -1, torch.zeros: 0, torch.ones: 0, torch.full: 0}
_REORDERINGS = {getattr(owner, name) for owner in (torch, torch.Tensor) for name in ("flip", "roll", "index_select")}
_REORDERINGS |= {torch.Tensor.__getitem__}


def _batch_values(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if type(value) is torch.Tensor:
        if is_plain(value) and not value.requires_grad and value.layout == torch.strided and value.dim() > 0:
            yield name, value
    elif type(value) is list and value and isinstance(value[0], numbers.Number):
        yield name, value
    elif isinstance(value, (tuple, list, Mapping)) and len(value) <= _MOST_ITEMS and depth < _MOST_DEPTH:
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _batch_values(f"{name}[{key}]", item, depth + 1)


def _in_reach(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    named = [(f"argument {key}", value) for key, value in (*enumerate(args), *kwargs.items())]
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frames.owner(frame) is frames.Owner.USER:
            named += [(f"{frame.f_code.co_name}.{name}", value) for name, value in frame.f_locals.items()]
    return dict(found for name, value in named for found in _batch_values(name, value))


def _padding(parts: list[torch.Tensor]) -> Any:
    """The value that ends several rows, and that nothing else follows in any."""
    if any(part.dim() < 2 or part.size(1) == 0 for part in parts):
        return None
    ends, counts = torch.cat([part[:, -1].flatten() for part in parts]).unique(return_counts=True)
    for value in ends[counts.argsort(descending=True)][:3]:
        padded = [(part == value).reshape(*part.shape[:2], -1).all(2).int() for part in parts]
        if sum(int(one.sum()) for one in padded) > 1 and all((one.diff(dim=1) >= 0).all() for one in padded):
            return value.item()
    return None


def _join(parts: list[Any]) -> Any:
    """Nothing if it is not clear how."""
    if isinstance(parts[0], list):
        return [item for part in parts for item in part]
    if len({part.shape[1:] for part in parts}) == 1:
        return torch.cat(parts)
    if len({part.shape[2:] for part in parts}) > 1 or (padding := _padding(parts)) is None:
        return None
    return torch.nn.utils.rnn.pad_sequence([row for part in parts for row in part], True, padding)


def _equal(one: Any, other: Any) -> bool:
    return bool(one == other if isinstance(one, list) else torch.equal(one.cpu(), other.cpu()))


def _all_equal(one: dict[str, Any], other: dict[str, Any]) -> bool:
    return one.keys() == other.keys() and all(_equal(value, other[name]) for name, value in one.items())


class _LaterRows(TorchFunctionMode):
    """Targets that the loop makes after the model's call.

    Made-up ones only need the rows of all, since draws are constant. Those that a mixup reorders must follow the rows,
    which each rank has mixed among its own.
    """

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run
        self.rows: dict[int, int] = {}  # in place of the script's own number
        self.rows_of_rank = 0  # while the loop's variables hold those of all ranks, one after another

    def _reorder_by_rank(self, func: Any, tensor: Any, rest: Any, kwargs: dict[str, Any]) -> torch.Tensor | None:
        """Nothing unless the call reorders the rows of all ranks' targets."""
        own = self.rows_of_rank
        is_slice = func is torch.Tensor.__getitem__ and not isinstance(rest[0], torch.Tensor)
        if tensor.shape[:1] != (own * self._run.settings.ranks,) or tensor.requires_grad or is_slice:
            return None
        parts = []
        for rank, block in enumerate(tensor.split(own)):
            args = [one.split(own)[rank] if getattr(one, "shape", 0) == tensor.shape[:1] else one for one in rest]
            if any(isinstance(one, torch.Tensor) and one.sort().values.tolist() != [*range(own)] for one in args):
                return None
            parts.append(func(block, *args, **kwargs))
        return torch.cat(parts)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        place = _SIZE_ARGUMENTS.get(func)
        if place is not None and args and not self._run.in_call:
            args = list(args)
            size = args[place]
            if isinstance(size, int):
                args[place] = self.rows.get(size, size)
            elif isinstance(size, (tuple, list)) and size:
                args[place] = (self.rows.get(size[0], size[0]), *size[1:])
        reorders = func in _REORDERINGS and args and self.rows_of_rank and not self._run.in_call
        by_rank = self._reorder_by_rank(func, args[0], args[1:], kwargs or {}) if reorders else None
        return func(*args, **kwargs or {}) if by_rank is None else by_rank


class Variables:
    def __init__(self, run: Run, pace: Pace) -> None:
        self._run, self._pace = run, pace
        self._step, self._window = -1, 0  # a window ends at backward
        self._bytes = 0
        self._later_rows: _LaterRows | None = None
        self._changes = contextlib.ExitStack()

    def before_input(self, first: torch.Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        run, rows = self._run, len(first)
        if run.settings.ranks == 1 and run.world == 1:
            return
        self._step, self._window = run.step, self._window + 1 if self._step == run.step else 0
        # Without a loader, a rerun has other rows if its draws choose them, or if it seeds itself from the clock.
        keeps = run.compares and not run.settings.reference_ranks if run.has_loader else run.settings.first
        if keeps:
            run.aside(lambda: self._keep(rows, _in_reach(args, kwargs)))
        elif run.compares and run.settings.deals_variables:
            run.aside(lambda: self._deal(_in_reach(args, kwargs)))
            self._follow_rows(rows, len(first))

    def _follow_rows(self, own: int, dealt: int) -> None:
        settings = self._run.settings
        is_joined = settings.deal == Deal.JOINED and settings.reference_ranks == 1 and dealt % settings.ranks == 0
        if own == dealt and not is_joined:
            return
        # The mode is never left, since backward is running inside it when the rows are put back.
        later = self._later_rows = self._later_rows or _LaterRows(self._run).__enter__()  # type: ignore[no-untyped-call]
        later.rows[own], later.rows_of_rank = dealt, dealt // settings.ranks if is_joined else 0
        self._changes.callback(later.rows.clear)
        self._changes.callback(setattr, later, "rows_of_rank", 0)

    def after_backward(self) -> None:
        self._changes.close()

    def _path(self, rank: int, window: int) -> str:
        run = self._run
        # The first run may have skipped a late update, which then gets the rows of the first round.
        update = run.update - self._pace.round_began if run.has_skipped and not run.has_loader else run.update
        return run.stored("variables", run.has_loader and run.trial.float64, rank, update, window)

    def _keep(self, rows: int, values: dict[str, Any]) -> None:
        most = self._run.settings.kept_bytes // 4  # of one value, and about that of all
        if self._bytes < most and not os.path.exists(path := self._path(self._run.rank, self._window)):
            kept = {name: one for name, one in values.items() if len(one) == rows and getattr(one, "nbytes", 0) < most}
            with open(path, "wb") as file:
                self._bytes += file.write(examples.pack(kept))

    def _replace(self, value: Any, new: Any) -> None:
        if isinstance(value, list):
            self._changes.callback(value.__setitem__, slice(None), value[:])
            value[:] = new
        else:
            self._changes.callback(setattr, value, "data", value.data)
            value.data = new.to(value.device, value.dtype)

    def _read(self, rank: int, window: int) -> dict[str, Any]:
        if not os.path.exists(self._path(rank, window)):
            return {}
        with open(self._path(rank, window), "rb") as file:
            return dict(pickle.load(file))

    def _deal(self, own: dict[str, Any]) -> None:
        way, world = self._run.settings.deal, self._run.settings.ranks
        own_turn = 0 if self._run.settings.reference_ranks else self._run.rank
        window, turn = divmod(self._window, world) if way == Deal.TURNS else (self._window, own_turn)
        kept = [self._read(rank, window) for rank in range(world)]
        # The ranks that share a layer between them have its rows once.
        distinct = [one for rank, one in enumerate(kept) if not any(_all_equal(one, other) for other in kept[:rank])]
        is_one = way not in (Deal.JOINED, Deal.INTERLEAVED)
        chosen = [kept[-1 if way == Deal.LAST else turn]] if is_one else distinct if self._run.shards else kept
        changed: set[int] = set()
        for name, value in own.items():
            if id(value) in changed or not all(type(rank.get(name)) is type(value) for rank in kept):
                continue
            if all(_equal(rank[name], value) for rank in kept):
                continue  # such as the classes' weights, which are as many as the rows by chance
            if (joined := _join([rank[name] for rank in chosen])) is None:
                continue
            changed.add(id(value))
            self._replace(value, examples.own_share(self._run, joined))
        if len(chosen) > 1:
            self._run.note(EnlargedEntry())
