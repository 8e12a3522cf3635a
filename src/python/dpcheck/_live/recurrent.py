"""The weights that a recurrent layer computes with under FSDP2. See diagnose/loop/stale_rnn.cpp."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .patching import around
from .pieces import is_dtensor, plain_name
from .run import Run, here


class ShardedRnns:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._names: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()
        around(nn.RNNBase, "_update_flat_weights", self._begin_forward)

    def watch(self, root: nn.Module) -> None:
        """Before FSDP has gathered anything."""
        for path, part in root.named_modules():
            if isinstance(part, nn.RNNBase) and all(map(is_dtensor, part.parameters())):
                self._names[part] = plain_name(path)

    def _begin_forward(self, original: Callable[..., None], rnn: Any) -> None:
        weights = list(rnn.parameters()) if self._run.active and rnn in self._names else []
        if not weights or any(map(is_dtensor, weights)):
            return original(rnn)
        before = [one.data_ptr() for one in weights]
        original(rnn)
        flattens = getattr(rnn.flatten_parameters, "__module__", "") == nn.RNNBase.__module__
        return self._run.note(
            "gathered_rnn",
            name=self._names[rnn],
            flattens=flattens and torch.backends.cudnn.is_acceptable(weights[0]),  # type: ignore[no-untyped-call]
            moved=before != [one.data_ptr() for one in weights],
            weights=[self._run.native.digest(one.detach()) for one in weights],
            site=here(),
        )
