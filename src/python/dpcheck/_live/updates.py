"""A step ends where an optimiser takes the gradients, or at backward in a script that has none."""

from __future__ import annotations

import contextlib
import gc
import itertools
import json
import math
import os
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .. import _schema as schema
from .._adapter import frames
from .._schema import Repair
from .._torch_names import Hook
from . import examples, wholes
from .calls import Calls
from .pace import Pace
from .pieces import is_dtensor
from .repeats import Repeats, skippable
from .run import Run, here, users_frames
from .shards import Shards
from .steps import Step, first_runs_settings, keep_settings
from .weights import Named, Weights, is_plain


def parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    if isinstance(optimizer, wholes.WholeOptimizer):
        return optimizer.parameters
    return [one for group in optimizer.param_groups for one in group["params"] if is_plain(one) or is_dtensor(one)]


class Updates:
    def __init__(self, run: Run, calls: Calls, weights: Weights, shards: Shards, pace: Pace, repeats: Repeats) -> None:
        self._run, self._calls, self._weights, self._shards, self._pace = run, calls, weights, shards, pace
        self._repeats = repeats
        self._optimizers: weakref.WeakKeyDictionary[Optimizer, bool] = (
            weakref.WeakKeyDictionary()
        )  # whether it is known
        self._stepping: list[Optimizer] = []  # one may step another
        self._step: Step | None = None
        self._named: Named = []  # its parameters
        self._raw: dict[int, torch.Tensor] = {}  # see Repair.RAW_GRADIENTS
        self._loss: float | None = None
        self.keeps_draws_constant = False  # between steps too
        self.before_step: list[Callable[[Optimizer], None]] = []
        self.after_step: list[Callable[[], None]] = []
        self.scalers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._first_counters: dict[tuple[str, str], int] = {}
        self._trainable: dict[int, list[bool]] = {}  # by optimiser
        self._skipped_losses: dict[int, float | None] = {}  # likewise, from the batch that is repeated
        calls.before_call.append(self._before_call)
        Hook.OPTIMIZER_BUILD.wrap(self._build)
        Hook.BACKWARD.wrap(self._backward)
        Hook.GRAD.wrap(self._differentiate)
        Hook.SCALER_BUILD.wrap(self._build_scaler)
        Hook.SCALER_STEP.wrap(self._step_scaled)
        Hook.HOOK_STEP.wrap(lambda original, step: original(skippable(step)))
        Optimizer.profile_hook_step = staticmethod(Optimizer.profile_hook_step)  # type: ignore[method-assign]
        register_optimizer_step_pre_hook(self._before_step)
        register_optimizer_step_post_hook(self._after_step)
        Hook.CLIP_NORM.wrap(self._clip, everywhere=True)
        Hook.CLIP_VALUE.wrap(self._clip, everywhere=True)
        Hook.CLIP_WITH_NORM.wrap(self._clip)
        Hook.FSDP_CLIP.wrap(self._clip)

    @property
    def has_optimizer(self) -> bool:
        return not self._calls.steps_at_backward

    def _build(self, original: Callable[..., None], optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        self._optimizers.setdefault(optimizer, False)
        self._calls.steps_at_backward = False
        if self._run.shards:
            self._run.begin_steps()  # a later stage makes room for its input before it calls its layers

    def _build_scaler(self, original: Callable[..., None], scaler: Any, *args: Any, **kwargs: Any) -> None:
        original(scaler, *args, **kwargs)
        self.scalers.add(scaler)

    def _step_scaled(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        run, before = self._run, self._run.update
        result = original(*args, **kwargs)
        if run.active and run.update == before and run.step >= 0:
            self.drop_step()
        return result

    def drop_step(self) -> None:
        """As a loss scaler does after an overflow."""
        self._run.dropped += self._run.watches
        self._run.update += self._run.compares

    def replace_optimizer(self, inner: Optimizer, outer: Any) -> None:
        self._optimizers.pop(inner, None)
        self._optimizers[outer] = False

    @contextlib.contextmanager
    def stepping(self, optimizer: Any) -> Iterator[None]:
        """For one that is not torch's, and so has no hooks."""
        if self._run.compares and not self._run.skipping:
            self._show_parameters(wholes.of)
        self._before_step(optimizer, (optimizer,), {})
        yield
        self._after_step(optimizer)

    def _differentiate(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._run.step >= 0:
            self._pace.forbid_skipping("it calls `torch.autograd.grad`")
        return original(*args, **kwargs)

    def trained(self) -> list[torch.Tensor]:
        return list({id(one): one for optimizer in self._optimizers for one in parameters_of(optimizer)}.values())

    def _with_names(self, parameters: list[torch.Tensor]) -> Named:
        """Each name is given once."""
        known = {id(one): name for name, one in reversed(self._calls.named_parameters())}
        named: dict[str, torch.Tensor] = {}
        for place, one in enumerate(parameters):
            name = known.get(id(one), f"parameter {place}")
            named[f"{name} (parameter {place})" if name in named else name] = one
        return list(named.items())

    def _before_call(self, trains: bool) -> None:
        run = self._run
        if (
            not trains
            and not self.has_optimizer
            and run.backwards == 0
            and self._pace.calls > 0
            and (not run.settings.trains)
        ):
            self._end_step([])  # a script that only evaluates
            self._pace.after_update()
        self._pace.before_call(trains)
        if run.compares and run.update > 0 and not all(self._optimizers.values()):
            gc.collect()  # or the one that it replaces would last longer in one run than in another
        for optimizer in [one for one, known in self._optimizers.items() if not known]:
            self._optimizers[optimizer] = True
            named = [("", one) for one in parameters_of(optimizer)]
            for _, one in named if run.trial.float64 else ():
                if one.is_floating_point() and one.dtype != torch.float64 and is_plain(one):
                    one.data = run.aside(one.data.double)
            self._weights.match(self._weights.key_for(named), named)
            self._pace.weights += sum(one.numel() for _, one in named)
        if not run.skipping:
            self._shards.begin(*next(iter(self._calls.called.items())), self.trained())
        if not run.skipping and (run.compares or run.trial.provenance or run.trial.repairs):
            self._show_parameters(wholes.original)
        if trains and run.settings.ranks > 1 and not run.skipping:
            run.set_constant_draws(True)  # what ranks draw for their loss cannot be the reference's

    def _show_parameters(self, chosen: Callable[[Any], torch.Tensor]) -> None:
        """The engine differentiates by the model's own, and reads gradients from the whole ones."""
        named = self._with_names(self.trained()) or self._calls.named_parameters()
        self._run.engine.set_tensors(
            [(name, chosen(one)) for name, one in named if is_plain(one)], self._calls.named_buffers()
        )

    def _backward(self, original: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any) -> Any:
        run = self._run
        if not run.active or run.step < 0 or torch._C._current_graph_task_id() != -1:
            return original(tensors, *args, **kwargs)
        is_wanted = run.watches or not run.skipping
        if is_wanted and isinstance(tensors, torch.Tensor) and tensors.numel() == 1 and is_plain(tensors):
            self._loss = (self._loss or 0) + float(run.aside(lambda: tensors.detach().real.item()))
        run.backwards, self._pace.calls = run.backwards + 1, 0
        if run.skipping:
            self._repeats.backward(self.trained())
            return None
        if run.watches:
            run.note(schema.BackwardEntry(site=here()))
        with run.journal.waiting():
            result = original(tensors, *args, **kwargs)
        self._calls.after_backward()
        if run.has(Repair.RAW_GRADIENTS):
            self._raw = run.aside(lambda: {id(one): one.grad.clone() for one in self.trained() if one.grad is not None})
        run.set_constant_draws(self.keeps_draws_constant)
        wrappers = self._calls.called.values()
        if not self.has_optimizer and all(getattr(one, "require_backward_grad_sync", True) for one in wrappers):
            trained = {
                id(one): one
                for _, one in self._calls.named_parameters()
                if one.requires_grad and (is_plain(one) or is_dtensor(one))
            }
            self._pace.weights = sum(one.numel() for one in trained.values())
            self._end_step(self._with_names(list(trained.values())))
            self._pace.after_update()
            self._shards.after_update()
        return result

    def _clip(self, original: Callable[..., Any], parameters: Any, *args: Any, **kwargs: Any) -> Any:
        run = self._run
        if run.active and run.skipping:
            return torch.zeros((), device=next((one.device for one in self.trained()), "cpu"))
        if not run.active or (not run.has(Repair.NO_CLIPPING) and not run.watches):
            return original(parameters, *args, **kwargs)
        if run.compares:
            unlimited = {name: one for name, one in kwargs.items() if name not in ("max_norm", "clip_value")}
            return original(parameters, 1e30, *args[1:], **unlimited)
        run.note(schema.ClipEntry(site=here()))
        return original(parameters, *args, **kwargs)

    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._stepping.append(optimizer)
        if not self._run.active or self._run.step < 0 or len(self._stepping) > 1 or self._run.skipping:
            return None
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if not callable(closure):
            return self._take_gradients(optimizer)

        def run_and_take() -> Any:
            loss = closure()
            if not self._named:
                self._take_gradients(optimizer)
            return loss

        return (
            ((optimizer, run_and_take, *args[2:]), kwargs)
            if len(args) > 1
            else (args, {**kwargs, "closure": run_and_take})
        )

    def _take_gradients(self, optimizer: Optimizer) -> None:
        run = self._run
        stale = self._replacements(optimizer)
        if stale and run.has(Repair.LIVE_PARAMETERS):
            for group in optimizer.param_groups:
                group["params"] = list(dict.fromkeys(stale.get(id(one), one) for one in group["params"]))
        self._named = self._with_names(parameters_of(optimizer))
        self._named = self._named if run.trial.sharded else self._shared_names(self._named)
        rates = self._rates(optimizer)
        for work in self.before_step:
            work(optimizer)
        run.rows_of_update.clear()
        if run.settings.first and run.rank == 0:
            keep_settings(run, optimizer)
        self._step = Step(run, optimizer, [one for _, one in self._named]) if run.compares else None
        self._end_step(self._named, rates=rates, stale=bool(self._replacements(optimizer)))
        run.in_step = True
        if self._step is not None:
            self._step.begin()

    def _shared_names(self, named: Named) -> Named:
        """One GPU may run other modules than several do, so the first run to get here names the parameters."""
        path = self._run.stored("names", self._run.update, len(named))
        if os.path.exists(path):
            with open(path, encoding="utf-8") as file:
                return list(zip(json.load(file), (one for _, one in named), strict=True))
        if self._run.rank == 0:
            with open(path + ".draft", "w", encoding="utf-8") as file:
                json.dump([name for name, _ in named], file)
            os.rename(path + ".draft", path)
        return named

    def _rates(self, optimizer: Optimizer) -> list[float]:
        for group, given in first_runs_settings(self._run, optimizer) if self._run.has(Repair.SAME_RATES) else ():
            group.update({"lr": given["lr"]} if "lr" in given else {})
        return [float(group["lr"]) for group in optimizer.param_groups if group.get("lr") is not None]

    def _replacements(self, optimizer: Optimizer) -> dict[int, torch.Tensor]:
        """If it holds parameters of no model that was called, those like them that have gradients and no optimiser."""
        unused = [one for one in parameters_of(optimizer) if one.grad is None and one.requires_grad]
        if not unused or not self._run.watches:
            return {}
        held = {id(one) for other in self._optimizers for one in parameters_of(other)}
        live = {id(one): one for root in self._calls.called for one in map(wholes.of, root.parameters())}
        stale = [one for one in unused if id(one) not in live]
        orphans = [one for key, one in live.items() if key not in held and one.grad is not None]
        if stale and orphans and len(stale) == len(parameters_of(optimizer)) and self._shards.is_declared:
            return dict(zip(map(id, stale), itertools.cycle(orphans)))  # FSDP may have flattened them
        alike = [one.shape for one in stale] == [one.shape for one in orphans]
        return dict(zip(map(id, stale), orphans, strict=True)) if alike else {}

    def _digests(self, tensors: list[Any]) -> list[int]:
        return [0 if one is None else self._run.native.digest(one) for one in tensors] if self._run.world > 1 else []

    def _end_step(self, named: Named, rates: list[float] | None = None, stale: bool = False) -> None:
        run = self._run
        watched = [one for _, one in named] if run.watches and not self._shards.is_declared else []
        run.note(
            schema.UpdateEntry(
                site=here(),
                rates=[rate if math.isfinite(rate) else 0 for rate in rates or []],
                stale=stale,
                loss=f"{self._loss:.9g}" if self._loss is not None else "",
                names=[name for name, _ in named] if watched and run.world > 1 else [],
                sizes=[one.numel() for _, one in named],
                weights=self._digests(watched),
                gradients=self._digests([one.grad for one in watched]),
                pieces=self._shards.digests(),
                optimizers=len(self._optimizers),
                time=time.monotonic(),
                begins_round=run.update == self._pace.round_began,
                meetings=run.meetings,
                epochs=run.epochs,
                counters=self._counters() if (run.step < 3 if run.watches else not run.has_loader) else 0,
                loss_scale=self.loss_scale(),
            )
        )
        run.progress.note_update()
        if self._calls.unsynced_at is not None:
            run.note(schema.UnsyncedEntry(site=self._calls.unsynced_at))
        if watched and run.world > 1 and self.has_optimizer:
            self._calls.note_frozen(self.trained())
        unused = [
            name
            for root, wrapper in self._calls.called.items()
            if isinstance(wrapper, DistributedDataParallel)
            for name, one in root.named_parameters()
            if one.requires_grad and one.grad is None
        ]
        buffers = self._calls.named_buffers() if not run.has(Repair.HOLD_STATE) else []
        group = dist.group.WORLD if run.world > 1 and dist.is_initialized() else None
        own = self._shards.with_gradients({id(one): self._raw.get(id(one), one.grad) for _, one in named})
        if run.trial.sharded:
            named, buffers = [], []
        run.engine.end_step([one for one in named if is_plain(one[1])], buffers, unused, self._loss, group, own)
        for work in self.after_step:
            work()
        run.step, run.update, self._loss = run.step + 1, run.update + 1, None
        self._calls.called.clear()
        run.set_constant_draws(self.keeps_draws_constant)

    def _counters(self) -> int:
        """The loop's counters. They show where in an epoch a loop without a loader is, and whether it counts at all."""
        now: dict[tuple[str, str], int] = {}
        for frame in users_frames():
            named = {**getattr(frame.f_locals.get("self"), "__dict__", {}), **frame.f_locals}
            now |= {(frame.f_code.co_name, name): value for name, value in named.items() if type(value) is int}
        stack = (frames.owner(frame) for frame, _ in traceback.walk_stack(sys._getframe()))
        if frames.Owner.LIBRARY in stack or any(one.is_enabled() for one in self.scalers):
            now["", "update"] = self._run.update  # they keep counts of their own
        self._first_counters = self._first_counters or now
        changed = sorted((key, value) for key, value in now.items() if self._first_counters.get(key, value) != value)
        return examples.digest(repr(changed).encode())

    def loss_scale(self) -> float:
        scale = self._run.aside(lambda: max((one.get_scale() for one in self.scalers), default=1.0))
        return scale if math.isfinite(scale) else 0.0

    def _see_phase(self, optimizer: Optimizer) -> None:
        trainable = [one.requires_grad for one in parameters_of(optimizer)]
        if self._trainable.get(id(optimizer)) != trainable:
            self._trainable[id(optimizer)] = trainable
            self._pace.note_change(here())

    def _skip_step(self, optimizer: Optimizer) -> None:
        run = self._run
        if run.watches and not run.has_new_batch:
            if repr(self._skipped_losses.setdefault(id(optimizer), self._loss)) != repr(self._loss):
                self._pace.note_other_loss(here())
            self._skipped_losses[id(optimizer)] = self._loss
        run.engine.skip_step()
        run.update, self._loss = run.update + 1, None
        self._calls.called.clear()
        if run.compares and not self._shards.is_declared and self._weights.is_kept(f"step{run.update}"):
            self._weights.match(f"step{run.update}", self._with_names(parameters_of(optimizer)))
        self._pace.after_update(optimizer)
        if not run.skipping:
            self._repeats.end_skipping()

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        run = self._run
        self._stepping.pop()
        run.in_step &= bool(self._stepping)
        if self._stepping or not run.active or not (self._named or run.skipping):
            return None
        if run.watches:
            self._see_phase(optimizer)
        if run.skipping:
            return self._skip_step(optimizer)
        named, self._named = self._named, []
        if (step := self._step) is not None:
            self._step = None
            step.end()
        self._pace.after_update(optimizer)
        if not self._shards.is_declared:
            self._weights.match(f"step{run.update}", named)
        return self._shards.after_update()
