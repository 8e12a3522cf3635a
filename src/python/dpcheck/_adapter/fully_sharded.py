"""A scenario's model under FSDP2. The engine sees whole parameters, which stand for the sharded ones."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.distributed.utils import _to_kwargs


def shard(module: nn.Module) -> nn.Module:
    """One unit, so that every method of the model finds its weights gathered."""
    sharded: nn.Module = importlib.import_module("torch.distributed.fsdp").fully_shard(module)
    return sharded


class FullySharded(nn.Module):
    """Has DDP's `module` and `no_sync`, and moves arguments as that does, so that one `step` serves every run."""

    def __init__(
        self, module: Any, whole: list[tuple[str, Any]], device: torch.device, route: Callable[..., Any]
    ) -> None:
        super().__init__()
        self.module = module
        self.device, self.device_ids = device, [device.index]
        self.whole = whole
        self._route = route
        self._is_new = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        def call() -> Any:
            moved, named = _to_kwargs(args, kwargs, self.device, False)
            return self.module(*moved[0] if moved else (), **named[0] if named else {})

        return self._route(self, args, kwargs, call)

    def _units(self) -> list[Any]:
        return [part for part in self.module.modules() if hasattr(part, "set_requires_gradient_sync")]

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        self.module.set_requires_gradient_sync(False)
        try:
            yield
        finally:
            self.module.set_requires_gradient_sync(True)

    def _pairs(self) -> list[tuple[torch.Tensor, Any]]:
        for unit in self._units():
            unit.reshard()
        sharded = dict(self.module.named_parameters())
        return [(whole, sharded[name]) for name, whole in self.whole]

    @torch.no_grad()
    def take_weights(self) -> None:
        if self._is_new:
            self._is_new = False
            self._gather_earlier_weights()
        self._fill()

    def _gather_earlier_weights(self) -> None:
        """A scenario's weights never change, so the model is given a past: a call, and then an update."""
        self._fill()
        for _, part in self._pairs():
            if hasattr(part, "placements") and part.is_floating_point():
                part.mul_(0.5)
        for unit in self._units():
            unit.unshard()
        for layer in self.module.modules():
            if isinstance(layer, nn.RNNBase):
                layer._update_flat_weights()  # all that a call does to its weights

    def _fill(self) -> None:
        distribute = importlib.import_module("torch.distributed.tensor").distribute_tensor
        for whole, part in self._pairs():
            is_cut = hasattr(part, "placements")
            part.copy_(
                distribute(whole.detach(), part.device_mesh, part.placements, src_data_rank=None) if is_cut else whole
            )
            part.grad = None

    @torch.no_grad()
    def give_gradients(self) -> None:
        for whole, part in self._pairs():
            if part.grad is not None and part is not whole:
                whole.grad = part.grad.full_tensor()
