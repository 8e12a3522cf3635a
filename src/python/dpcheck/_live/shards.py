"""A model that may be spread over the ranks: its pieces in the first run, and their weights in those that follow."""

from __future__ import annotations

import math
import os
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .. import _schema as schema
from . import pieces
from .leaves import dictionaries
from .pieces import Piece
from .run import Run, here
from .weights import Allowance

_load, _save = torch.load, torch.save  # without the hooks on them


def _groups() -> dict[tuple[int, int], Any]:
    """The script's groups that have this rank, by their size and the distance of their ranks."""
    found = {}
    for group, members in dist.distributed_c10d._world.pg_group_ranks.items():
        ranks = sorted(members)
        if dist.get_rank() in ranks and len(ranks) > 1 and "nccl" in dist.get_backend_config(group):
            found[len(ranks), ranks[1] - ranks[0]] = group
    return found


def _is_constant(values: torch.Tensor) -> bool:
    return bool((values == values[:1]).all())


class Shards:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._wrappers = pieces.Wrappers(run)
        self._root: nn.Module | None = None
        self._named: list[tuple[str, torch.Tensor]] = []  # nothing where each rank has the whole model
        self._computed_in = torch.float32
        self._allowance = Allowance(run)
        run.observer.group = lambda size, stride: _groups()[size, stride]

    @property
    def is_declared(self) -> bool:
        """By torch's own means, and not by hand."""
        return bool(self._wrappers.data_ranks) or any(pieces.is_dtensor(one) for _, one in self._named)

    def _pieces(self, gradients: dict[int, Any] | None = None) -> list[Piece]:
        root = self._root
        assert root is not None
        found: list[Piece] = self._run.aside(lambda: self._wrappers.pieces(root, self._named, gradients or {}))
        return found

    def begin(self, root: nn.Module, wrapper: Any, trained: list[torch.Tensor]) -> None:
        """At each call, of which the first counts."""
        run = self._run
        if self._root is not None:
            return
        self._root = root
        self._wrappers.widen()
        autocast = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else torch.float32
        self._computed_in = self._wrappers.mixed_precision or autocast
        is_replica = isinstance(wrapper, DistributedDataParallel) and wrapper.process_group.size() == run.world
        if not run.trial.sharded and (run.world == 1 or is_replica):
            return
        named: dict[int, tuple[str, torch.Tensor]]
        named = {id(one): (pieces.plain_name(name), one) for name, one in root.named_parameters()}
        for place, one in enumerate(trained):
            named.setdefault(id(one), (f"parameter {place}", one))
        self._named = [(name, one) for name, one in named.values() if not nn.parameter.is_lazy(one) and not one.is_meta]
        if run.trial.finds_layout:
            self._find_layout()
        elif run.watches:
            self._note_pieces()
        elif run.trial.sharded:
            layout = _load(run.stored("layout"))
            run.engine.set_layout(layout)
            self._note_layout(layout)
        self.after_update()

    def _note_pieces(self) -> None:
        own = self._pieces()
        peers = self._run.aside(lambda: pieces.peers_of(self._named)) or self._wrappers.data_ranks
        self._run.note(
            schema.PiecesEntry(
                site=here(),
                names=[one.name for one in own],
                elements=[one.values.numel() for one in own],
                declared=[f"{one.name} {one.offsets} {peers}" if peers and one.values.numel() else "" for one in own],
                constant=self._run.aside(lambda: [_is_constant(one.values.flatten()) for one in own]),
                is_declared=self.is_declared,
                data_ranks=self._wrappers.data_ranks,
            )
        )

    def _first_run(self, update: int) -> list[list[Piece]]:
        paths = [self._run.stored("pieces", rank, update) for rank in range(self._run.settings.ranks)]
        return (
            self._run.aside(lambda: [_load(one, mmap=True) for one in paths]) if all(map(os.path.exists, paths)) else []
        )

    def _find_layout(self) -> None:
        run, ranks = self._run, self._first_run(0)
        layout = run.native.find_layout(self._pieces(), ranks) if ranks else None
        if layout is not None:
            _save(layout, run.stored("layout"))
        self._note_layout(layout or ([], []))

    def _note_layout(self, layout: Any) -> None:
        targets, ranks = layout
        guessed = [(targets[target][1], axes) for places in ranks for target, axes, is_guess, _ in places if is_guess]
        sides = (side for shape, axes in guessed for side in zip(shape, axes, strict=False))
        self._run.note(
            schema.LayoutEntry(
                names=[name for name, _ in targets],
                elements=sum(torch.Size(shape).numel() for _, shape in targets),
                targets=[[place[0] for place in places] for places in ranks],
                places=[[place[3] for place in places] for places in ranks],
                guessed=sorted({whole for whole, axis in sides if axis[1] < whole}),
                groups=sorted(_groups()) if dist.is_initialized() else [],
            )
        )

    def digests(self) -> list[int]:
        return (
            [self._run.native.digest(one.values) for one in self._pieces()] if self._run.watches and self._named else []
        )

    def with_gradients(self, gradients: dict[int, Any]) -> list[Piece]:
        return self._pieces(gradients) if self._run.shards else []

    def after_update(self) -> None:
        run = self._run
        if run.settings.first and self._named:
            own = self._pieces()
            if self._allowance.takes(run.world * sum(one.values.nbytes for one in own)):
                path = run.stored("pieces", run.rank, run.update)
                run.aside(lambda: _save([(*one[:3], one.values.cpu().clone(), None) for one in own], path + ".draft"))
                os.rename(path + ".draft", path)
        elif run.shards and not run.trial.finds_layout and (first_run := self._first_run(run.update)):
            run.engine.fill_pieces(self._pieces(), first_run, self._computed_in)

    def note_save(self, saved: Any, path: str, joins_parts: bool = False) -> None:
        """Whether it holds what this rank has of the model or of what is trained, and how much more.

        With `joins_parts`, tensors that say themselves that they are parts are saved whole.
        """
        digest, found = self._run.native.digest, self._pieces() if self._named else []
        own = {digest(one) for _, parameter in self._named if (one := pieces.local(parameter)).numel() > 0}
        # Constant tensors, such as a norm's ones, match any other, so they identify nothing.
        parts = {
            digest(one.values)
            for one in found
            if 1 < one.values.numel() < math.prod(one.shape) and not _is_constant(one.values.flatten())
        }
        for dictionary in dictionaries(saved.state_dict() if isinstance(saved, nn.Module) else saved) if own else ():
            plain = [one for one in dictionary.values() if type(one) in (torch.Tensor, nn.Parameter)]
            digests = set(map(digest, plain))
            has_part = (any(map(pieces.is_part, dictionary.values())) and not joins_parts) or bool(parts & digests)
            if has_part or (len(plain) >= len(own) and own <= digests):
                elements = 0 if has_part else sum(one.numel() for one in plain)
                return self._run.note(schema.OwnSaveEntry(path=path, elements=elements, site=here()))
        return None
