"""One model of the script, and what the script does to it between calls."""

from __future__ import annotations

import contextlib
import copy
import numbers
import os
import sys
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from .._adapter.state import OF_EVERY_MODULE
from .._live.journal import Journal
from .._live.leaves import leaves
from .._schema import ModelEntry
from . import snapshot
from .switches import plain_values

_LONGEST_WATCHED = 64  # a longer container counts as changed only when it is replaced


def _mark(value: Any) -> list[tuple[Any, Any]]:
    """For each leaf, what tells it from others, and a reference that keeps its address from being used again."""
    if not isinstance(value, (torch.Tensor, tuple, list, dict)):
        return [(repr(value) if isinstance(value, (numbers.Number, str, torch.device)) else id(value), value)]
    if not isinstance(value, torch.Tensor) and len(value) > _LONGEST_WATCHED:
        return [(id(value), value)]
    marks: list[tuple[Any, Any]] = []
    for leaf in leaves(value).values():
        if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not nn.parameter.is_lazy(leaf):
            version = 0 if leaf.is_inference() else leaf._version
            marks.append(((leaf.data_ptr(), leaf.shape, version), leaf.detach()))
        else:
            marks.append((repr(leaf) if isinstance(leaf, (numbers.Number, str)) else id(leaf), leaf))
    return marks


def _attributes(part: nn.Module) -> dict[str, Any]:
    if isinstance(part, torch.jit.ScriptModule):
        return {}
    state = vars(part)
    with contextlib.suppress(Exception):
        state = dict(part.__getstate__())  # it leaves out what the class knows cannot travel
    own = {
        name: value
        for name, value in state.items()
        if name not in OF_EVERY_MODULE and not name.startswith(("_flat_weight", "_dpcheck", "forward"))
    }
    return own | part._buffers | part._modules


class Watched:
    def __init__(self, journal: Journal, name: str, module: nn.Module, wrapper: Any, built_with: Any = None) -> None:
        """`built_with` holds the arguments of a DistributedDataParallel, and the attributes that they made."""
        self.journal, self.name, self.module, self.wrapper = journal, name, module, wrapper
        self.kind = "" if wrapper is None else "dp" if isinstance(wrapper, nn.DataParallel) else "ddp"
        self.entry = ""
        self.built_with = built_with
        self.backwards = self.evaluations = 0
        self.kinds: set[str] = set()  # of the calls that were noted
        self.lines: set[str] = set()  # of those calls
        self._plain: dict[str, Any] = {}
        self._switched: dict[str, Any] = {}
        self._saved: dict[str, Any] | None = None
        self._marks: dict[tuple[str, str], list[tuple[Any, Any]]] = {}

    def through(self, entry: str) -> Watched:
        """The same model, for the calls that go to this method."""
        other = copy.copy(self)
        other.name, other.entry = f"{self.name}.{entry}", entry
        other.backwards, other.evaluations, other.kinds, other.lines = 0, 0, set(), set()
        other.announce()
        return other

    def announce(self) -> None:
        if self._saved is None:
            self._saved = self._save()
            self.mark()
        first = next(self.module.parameters(), None)
        device = first.device.index if first is not None and first.is_cuda else None
        name = ".".join(filter(None, [type(self.module).__name__, self.entry]))
        self.journal.note(
            ModelEntry(
                id=self.name,
                name=name,
                wrapper=self.kind,
                entry=self.entry,
                on_gpu=device is not None,
                error=self._saved["error"],
            )
        )
        in_group = self.kind == "ddp" and self.wrapper.process_group.size() == dist.get_world_size()
        self.journal.note_for_replay(
            "model",
            model=self.name,
            name=name,
            wrapper=self.kind,
            entry=self.entry,
            rank=dist.get_rank() if dist.is_initialized() else 0,
            world=dist.get_world_size() if in_group else 1,
            device=device,
            gpus=torch.cuda.device_count(),
            search_path=[os.path.abspath(entry) for entry in sys.path],
            folder=os.getcwd(),
            **self._saved,
        )

    def _save(self) -> dict[str, Any]:
        wrapper: Any = None
        if self.wrapper is not None:
            options, standard = self.built_with or ({}, OF_EVERY_MODULE)
            own = {name: value for name, value in vars(self.wrapper).items() if name not in standard}
            wrapper = type(self.wrapper), options, own
        name, file = self.journal.new_file()
        with file:
            try:
                snapshot.dump((self.module, wrapper), file)
            except Exception as error:
                return {"file": name, "error": f"the model cannot be copied ({type(error).__name__}: {error})"}
        return {"file": name, "error": ""}

    def _state(self) -> dict[tuple[str, str], Any]:
        parts = self.module.named_modules()
        return {(path, name): value for path, part in parts for name, value in _attributes(part).items()}

    def mark(self) -> None:
        self._marks = {key: _mark(value) for key, value in self._state().items()}
        self._plain = plain_values(self.module)

    def switched(self) -> dict[str, Any]:
        """All that the script has changed so far of the plain values around the model."""
        now = plain_values(self.module)
        self._switched = self._switched | {key: one for key, one in now.items() if one != self._plain.get(key, one)}
        return self._switched

    def choices(self) -> dict[str, Any]:
        """Those of them that may send a call another way, which numbers seldom do."""
        return {key: one for key, one in self.switched().items() if isinstance(one, (bool, str, type(None)))}

    def changes(self) -> dict[tuple[str, str], Any]:
        """What the script has set since `mark`. What `forward` sets is left to the replay, where it may get lost."""
        if self._saved is None:
            self.announce()
        return {
            key: value
            for key, value in self._state().items()
            if key not in self._marks or [one for one, _ in _mark(value)] != [one for one, _ in self._marks[key]]
        }

    def parts(self, changes: dict[tuple[str, str], Any]) -> dict[int, str]:
        """By id, the names of what the replay's model has already."""
        new = tuple(f"{path}.{name}.".lstrip(".") for path, name in changes)
        named = [*self.module.named_modules(), *self.module.named_parameters()]
        return {id(part): path for path, part in named if not (path + ".").startswith(new)}
