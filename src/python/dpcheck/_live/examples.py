"""A batch's examples as they are before `collate_fn`, kept by one run and dealt to the others."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import json
import os
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .._schema import Deal, Repair
from .run import Run

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def _tensor(data: bytes, dtype: torch.dtype, shape: tuple[int, ...], on_gpu: bool) -> torch.Tensor:
    flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype, device="cpu")
    return flat.reshape(shape).cuda() if on_gpu else flat.reshape(shape)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # torch would write all the storage that a row is a view of, and name it by its address.
        if type(value) is not torch.Tensor or value.layout != torch.strided:
            return NotImplemented
        # As whole numbers, which a run in float64 does not widen.
        bits = value.detach().view(_BITS[value.itemsize]) if value.is_floating_point() else value
        flat = bits.cpu().clone(memory_format=torch.contiguous_format).reshape(-1)
        return _tensor, (flat.view(torch.uint8).numpy().tobytes(), value.dtype, tuple(value.shape), value.is_cuda)


def pack(example: Any) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(example)
    return file.getvalue()


def digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)


class Kept(NamedTuple):
    batch: Any
    packed: bytes
    draws: bytes = b""  # see `_generators`, in a worker


def _generators() -> list[int]:
    """A digest of the state of each that a data set may draw from."""
    numpy_state = sys.modules["numpy"].random.get_state()
    states = torch.get_rng_state().numpy().tobytes(), pickle.dumps(numpy_state[1:]), pickle.dumps(random.getstate())
    return list(map(digest, states))


@dataclasses.dataclass
class Keeping:
    """Stands for `collate_fn`, in a worker or not. It returns the batch, and its packed examples if it can."""

    collate: Callable[[Any], Any]
    takes_list: bool
    store_is_full: str  # if this file exists
    cut: Callable[[list[Any]], list[Any]] | None
    notes_draws: bool
    generators: list[int] | None = None  # after the batch before

    def __call__(self, examples: Any) -> Kept:
        if self.cut is not None and self.takes_list and isinstance(examples, list) and examples:
            examples = self.cut(examples)
        packed = b""
        if not os.path.exists(self.store_is_full) and (isinstance(examples, list) or not self.takes_list):
            try:
                packed = pickle.dumps([pack(one) for one in (examples if self.takes_list else [examples])])
            except Exception:  # the script must go on, and the report will say that its rows could not be matched
                packed = b""
        if not self.notes_draws:
            return Kept(self.collate(examples), packed)
        before, read = self.generators, _generators()
        batch, self.generators = self.collate(examples), _generators()
        used = [
            (now, now != middle)
            for old, middle, now in zip(before or read, read, self.generators, strict=True)
            if now != old
        ]
        return Kept(batch, packed, pickle.dumps(used))


def own_share(run: Run, rows: Any) -> Any:
    """Of the rows of all ranks."""
    return (
        rows[run.rank :: run.world] if run.settings.reference_ranks and run.settings.deal == Deal.INTERLEAVED else rows
    )


class Missing(Exception):
    """The first run did not get to this batch."""


class Examples:
    """Files in a private folder that this user's own `exec` has filled. An epoch is named by its dataset and number."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._bytes = 0
        self._places: dict[tuple[int, int, int], list[int]] = {}

    def _path(self, rank: int, *name: object) -> str:
        return self._run.stored("rank", rank, *name)

    def write(self, data: bytes, *name: object) -> None:
        self._bytes += len(data)
        fits = self._bytes <= self._run.settings.kept_bytes
        with open(self._path(self._run.rank, *name) if fits else self._run.stored("full"), "wb") as file:
            file.write(data if fits else b"")

    def read(self, rank: int, *name: object) -> bytes | None:
        try:
            with open(self._path(rank, *name), "rb") as file:
                return file.read()
        except FileNotFoundError:
            return None

    @property
    def turns(self) -> int:
        """How many batches this process gets for each of a rank's."""
        return len(self._ranks()) if self._in_turns() else 1

    def _in_turns(self) -> bool:
        settings = self._run.settings
        return settings.ranks > 1 and settings.reference_ranks > 0 and settings.deal == Deal.TURNS

    def _ranks(self) -> list[int]:
        """Whose batches this process gets."""
        run = self._run
        ranks = list(range(run.settings.ranks))
        if run.has(Repair.WHOLE_BATCHES):
            return ranks
        if not run.settings.reference_ranks:
            return [run.rank]
        if len(ranks) == 1 or run.settings.deal in (Deal.JOINED, Deal.TURNS, Deal.INTERLEAVED):
            return ranks
        return ranks[-1:] if run.settings.deal == Deal.LAST else ranks[:1]

    def length(self, dataset: int, *name: object) -> int | None:
        """Of its epochs, or of the one that has this number and "end"."""
        found = (self.read(rank, dataset, *name or ["length"]) for rank in self._ranks())
        lengths = [int(data) for data in found if data is not None]
        return None if not lengths else sum(lengths) if self._in_turns() else max(lengths)

    def has(self, dataset: int, number: int) -> bool:
        return any(self.read(rank, dataset, number, 0) for rank in self._ranks())

    def _place(self, rank: int, dataset: int, number: int, index: int) -> int:
        """A batch that repeats the one before is not kept again."""
        if (rank, dataset, number) not in self._places:
            self._places[rank, dataset, number] = json.loads(self.read(rank, dataset, number, "places") or "[]")
        places = self._places[rank, dataset, number]
        return places[index] if index < len(places) else index

    def sources(self, dataset: int, number: int, index: int) -> list[tuple[int, int]]:
        """The ranks and their batches that make up this one."""
        ranks = [rank for rank in self._ranks() if os.path.exists(self._path(rank, dataset, number, 0))]
        if self._in_turns() and ranks:
            ranks, index = [ranks[index % len(ranks)]], index // len(ranks)
        return [(rank, self._place(rank, dataset, number, index)) for rank in ranks]

    def deal(self, dataset: int, number: int, index: int) -> list[Any]:
        """Nothing at the end of the epoch."""
        batches: dict[bytes, None] = {}  # ranks that all read one batch have it once between them
        for rank, place in self.sources(dataset, number, index):
            if data := self.read(rank, dataset, number, place):
                batches[data] = None
            elif not 0 < int(self.read(rank, dataset, number, "end") or 0) <= place:
                raise Missing
        rows = [one for data in batches for one in pickle.loads(data)]
        return list(map(pickle.loads, own_share(self._run, rows)))
