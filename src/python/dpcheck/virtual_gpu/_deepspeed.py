"""Plain torch code in place of the optimiser kernels that DeepSpeed would compile."""

from __future__ import annotations

import types
from typing import Any

import torch
from torch import Tensor

from . import _libraries
from ._library import refuse
from ._rebind import assign, when_imported


def _adam(
    tensors: list[Tensor], step: int, rate: float, betas: list[float], epsilon: float, decay: float, *modes: bool
) -> None:
    (gradient, weight, mean, square), (decouples_decay, corrects_bias) = tensors, modes
    gradient = gradient.to(mean.dtype) if decouples_decay else gradient.to(mean.dtype) + decay * weight
    mean.lerp_(gradient, 1 - betas[0])
    square.lerp_(gradient.square(), 1 - betas[1])
    first, second = (1 - beta**step if corrects_bias else 1 for beta in betas)
    direction = mean / first / ((square / second).sqrt() + epsilon)
    weight.sub_(direction + decay * weight if decouples_decay else direction, alpha=rate)


def _lion(tensors: list[Tensor], rate: float, betas: list[float], decay: float) -> None:
    gradient, weight, mean = tensors
    weight.sub_(mean.lerp(gradient.to(mean.dtype), 1 - betas[0]).sign() + decay * weight, alpha=rate)
    mean.lerp_(gradient.to(mean.dtype), 1 - betas[1])


class _Kernels:
    """What a builder's `load` returns. The arguments' order is that of DeepSpeed's extensions."""

    def __init__(self) -> None:
        self._decouples_decay: dict[int, bool] = {}  # by the optimiser's number

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name.startswith(("create_", "destroy_")) or name.endswith("_supported"):
            return lambda *_: False
        return lambda *_: refuse(f"DeepSpeed's kernel {name}")

    def create_adam(self, number: int, *settings: Any) -> None:
        self._decouples_decay[number] = settings[5]

    @torch.no_grad()
    def multi_tensor_adam(self, _: int, __: Tensor, lists: list[list[Tensor]], *settings: Any) -> None:
        rate, *betas, epsilon, step, decouples_decay, corrects_bias, decay = settings
        for tensors in zip(*lists, strict=True):
            _adam(list(tensors), step, rate, betas, epsilon, decay, decouples_decay, corrects_bias)

    def adam_update(self, number: int, step: int, rate: float, *rest: Any) -> None:
        *betas, epsilon, decay, corrects_bias, weight, gradient, mean, square = rest
        modes = self._decouples_decay[number], corrects_bias
        _adam([gradient, weight, mean, square], step, rate, betas, epsilon, decay, *modes)

    @torch.no_grad()
    def multi_tensor_lion(self, _: int, __: Tensor, lists: list[list[Tensor]], *settings: Any) -> None:
        rate, *betas, _, decay = settings
        for tensors in zip(*lists, strict=True):
            _lion(list(tensors), rate, betas, decay)

    def lion_update(self, _: int, __: int, rate: float, *rest: Any) -> None:
        *betas, decay, weight, gradient, mean = rest
        _lion([gradient, weight, mean], rate, betas, decay)

    def adagrad_update(self, _: int, __: int, rate: float, epsilon: float, decay: float, *tensors: Tensor) -> None:
        weight, gradient, square = tensors
        square.add_((gradient + decay * weight).square())
        weight.sub_(gradient / (square.sqrt() + epsilon), alpha=rate)


_KERNELS = _Kernels()


def _load(builder: Any, *_: Any, **__: Any) -> _Kernels:
    if builder.name not in ("fused_adam", "cpu_adam", "fused_lion", "cpu_lion", "cpu_adagrad"):
        refuse(f"DeepSpeed's extension {builder.name}")
    _libraries.stand_ins.add(f"DeepSpeed's {builder.name}")
    return _KERNELS


def _adapt(builders: types.ModuleType) -> None:
    assign(builders.OpBuilder, load=_load)


def install() -> None:
    when_imported("deepspeed.ops.op_builder.builder", _adapt)
