"""Where the trainers of Transformers and Lightning decide something that torch does not show."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._adapter import frames
from .._schema import FactorEntry, Repair, TrainerEntry
from .._torch_names import LightningHook, TrainerHook
from .loaders import Loaders
from .run import Run, here, site_at


class _Factors(TorchFunctionMode):
    """Notes the library's lines that multiply a loss."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        caller = sys._getframe(1)
        is_product = function in (torch.Tensor.mul, torch.Tensor.mul_) and not self._run.in_call
        if is_product and frames.owner(caller) is frames.Owner.LIBRARY and args[0].requires_grad:
            self._run.note(FactorEntry(site=site_at(caller.f_code, caller.f_lineno)))
        return function(*args, **kwargs or {})


def install(run: Run, loaders: Loaders) -> None:
    def build(original: Callable[..., None], trainer: Any, *args: Any, **kwargs: Any) -> None:
        """It scales the loss of a model that takes `**kwargs`, whether or not the model reads them."""
        original(trainer, *args, **kwargs)
        if run.active and getattr(trainer, "model_accepts_loss_kwargs", False):
            run.note(TrainerEntry(site=here()))
            trainer.model_accepts_loss_kwargs = not run.has(Repair.NO_LOSS_KWARGS)

    def compute_loss(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not run.active or not run.trial.provenance:
            return original(*args, **kwargs)
        with _Factors(run):
            return original(*args, **kwargs)

    def validates(original: Callable[..., bool], loop: Any, *args: Any, **kwargs: Any) -> bool:
        """Lightning validates by the count of batches, which an epoch that ends early never reaches."""
        is_due = run.active and loop.trainer.check_val_every_n_epoch and loop._should_check_val_epoch()
        return original(loop, *args, **kwargs) or bool(is_due and loaders.has_given_last_batch())

    LightningHook.VALIDATES.wrap(validates)
    LightningHook.VALIDATES_BY_OLD_NAME.wrap(validates)
    TrainerHook.BUILD.wrap(build)
    TrainerHook.COMPUTE_LOSS.wrap(compute_loss)
