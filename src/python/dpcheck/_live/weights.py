"""Every run that is compared has, at each step, the weights that rank 0 had there in the first run."""

from __future__ import annotations

import collections
import functools
import os
import zlib

import torch
from torch import nn

from . import wholes
from .run import Run

Named = list[tuple[str, torch.Tensor]]

_FEWEST_STEPS = 2  # that are compared
_load, _save = torch.load, torch.save  # without the hooks on them


def is_plain(tensor: torch.Tensor) -> bool:
    """Neither lazy, nor a part of something that is spread over the ranks."""
    return type(tensor.data if not nn.parameter.is_lazy(tensor) else None) is torch.Tensor and not tensor.is_meta


class Allowance:
    """Of the bytes of weights that the first run keeps."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._bytes = 0

    def takes(self, size: int) -> bool:
        """The first steps are compared however large the model is, so they are not charged."""
        settings = self._run.settings
        if self._run.step < (settings.steps if settings.keeps_all_steps else _FEWEST_STEPS):
            return True
        self._bytes += size
        return self._bytes <= settings.kept_bytes


class Weights:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._allowance = Allowance(run)
        self._alike: collections.Counter[int] = collections.Counter()

    def key_for(self, named: Named) -> str:
        """A new name, which the same tensors get in every run."""
        layout = zlib.crc32(repr([(name, one.shape) for name, one in named if is_plain(one)]).encode())
        self._alike[layout] += 1
        return f"{layout}.{self._alike[layout]}"

    def match(self, key: str, named: Named) -> None:
        with wholes.gathered((one for _, one in named), writes_back=self._run.compares):
            self._match(key, named)

    def _match(self, key: str, named: Named) -> None:
        run, path = self._run, self._run.stored("weights", key)
        named = [(name, one) for name, one in named if is_plain(one) and one.layout == torch.strided]
        if run.settings.first and run.rank == 0:
            if self._allowance.takes(sum(one.nbytes for _, one in named)):
                run.aside(lambda: _save([one.detach().cpu() for _, one in named], path + ".draft"))
                os.rename(path + ".draft", path)
        elif run.compares and not run.shards and os.path.exists(path):
            run.aside(lambda: _fill(named, _load(path, mmap=True)))
            run.engine.nudge_weights([one for one in named if isinstance(one[1], nn.Parameter)])

    def is_kept(self, key: str) -> bool:
        """Cheap enough for every update that is skipped."""
        return os.path.basename(self._run.stored("weights", key)) in self._files

    @functools.cached_property
    def _files(self) -> set[str]:
        return set(os.listdir(self._run.settings.store))


def _fill(named: Named, saved: list[torch.Tensor]) -> None:
    if [one.shape for _, one in named] == [one.shape for one in saved]:
        for (_, tensor), values in zip(named, saved, strict=True):
            tensor.data.copy_(values)
