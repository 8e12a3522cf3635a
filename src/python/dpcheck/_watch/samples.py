"""Looks at each loss, and now and then at the weights, the memory and the time."""

from __future__ import annotations

import contextlib
import hashlib
import math
import time
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from .._live.observer import here
from .._torch_names import Hook
from .batches import Batches
from .job import Job
from .repeats import Repeats, bits_of
from .schema import LossEntry, SampleEntry

_UPDATES_BETWEEN = 32
_MOST_LOSS_NOTES = 64


def _digest(weights: list[Any]) -> str:
    """Sums of bits wrap around, so they need no wider copy."""
    plain = [bits_of(one) for one in weights if type(one) is torch.nn.Parameter and one.is_floating_point()]
    sums = [one.sum(dtype=one.dtype).long().to(plain[0].device) for one in plain]
    return hashlib.sha1(repr(torch.stack(sums).tolist()).encode(), usedforsecurity=False).hexdigest() if sums else ""


def _collectives_so_far() -> int:
    world: Any = torch.distributed.group.WORLD if torch.distributed.is_available() else None
    with contextlib.suppress(RuntimeError):  # not every backend counts
        return int(world._get_sequence_number_for_group()) if world else 0
    return 0


def _compiling() -> bool:
    return bool(torch.compiler.is_compiling())


class Samples:
    def __init__(self, job: Job, batches: Batches) -> None:
        self._job, self._batches, self._repeats = job, batches, Repeats(job)
        self._wrappers: list[weakref.ref[Any]] = []
        self._optimizer: Callable[[], Any] = lambda: None
        self._is_due = False
        self._updated_at = self._began = 0.0
        self._last = 0, time.monotonic(), 0  # the last sample's update, time and batches given
        self._loss_notes = 0
        self._is_finite = True
        self._loss: Any = None  # on the host, to which each is copied without waiting
        self._look, self._sample = job.harmless(self._look_at_loss), job.harmless(self._take_sample)
        self._end_repeats, count = job.harmless(self._repeats.end), job.harmless(self._count_update)
        Hook.DDP_BUILD.wrap(self._wrap)
        Hook.BACKWARD.wrap(self._backward)
        register_optimizer_step_post_hook(lambda optimizer, *_: None if _compiling() else count(optimizer))
        job.at_finish.append(job.harmless(self._read_loss))

    def _wrap(self, original: Callable[..., None], wrapper: Any, *args: Any, **kwargs: Any) -> None:
        original(wrapper, *args, **kwargs)
        self._wrappers.append(weakref.ref(wrapper))

    def _backward(self, original: Callable[..., None], losses: Any, *args: Any, **kwargs: Any) -> None:
        if not _compiling() and torch._C._current_graph_task_id() < 0:
            if self._is_due:
                self._sample()
            self._end_repeats()
            self._look(losses)
        original(losses, *args, **kwargs)

    def _look_at_loss(self, loss: Any) -> None:
        self._job.take_part()
        self._job.backwards += 1
        if type(loss) is not torch.Tensor or loss.dim() > 0 or self._job.is_capturing:
            return
        if self._loss is None:
            self._job.device = loss.get_device()
            on_host = torch.zeros((), dtype=torch.float32, device="cpu", pin_memory=loss.is_cuda)
            self._loss = on_host, on_host.numpy()
        self._read_loss()
        self._loss[0].copy_(loss.detach(), non_blocking=not self._job.settings.is_rerun)
        self._read_loss()

    def _read_loss(self) -> None:
        if self._loss is not None and math.isfinite(self._loss[1]) != self._is_finite:
            self._is_finite, self._loss_notes = not self._is_finite, self._loss_notes + 1
            if self._loss_notes == 1:
                self._batches.save()
            if self._loss_notes <= _MOST_LOSS_NOTES:
                self._job.note(LossEntry(is_finite=self._is_finite, backwards=self._job.backwards, site=here()))

    def _count_update(self, optimizer: Any) -> None:
        job = self._job
        job.take_part()
        job.update += 1
        if self._optimizer() is None:
            self._optimizer, self._began = weakref.ref(optimizer), time.monotonic()
        if job.is_capturing:
            return
        if job.settings.soak_seconds and time.monotonic() - self._began > job.settings.soak_seconds:
            job.stop()
        if job.settings.soak_seconds or job.update % _UPDATES_BETWEEN == 0 or job.update.bit_count() == 1:
            self._wait_for_gpu()
            self._is_due, self._updated_at = True, time.monotonic()
        if job.settings.soak_seconds or not self._is_due:
            self._repeats.begin()

    def _wait_for_gpu(self) -> None:
        if self._job.device >= 0:
            torch.cuda.current_stream(self._job.device).synchronize()  # type: ignore[no-untyped-call]

    def _weights(self) -> tuple[list[Any], bool]:
        wrappers = [one for one in (reference() for reference in self._wrappers) if one is not None]
        whole = (
            [one for one in wrappers if one.process_group.size() == torch.distributed.get_world_size()]
            if wrappers and torch.distributed.is_initialized()
            else []
        )
        if whole:
            named = ((one, name, weight) for one in whole for name, weight in one.module.named_parameters())
            return [weight for one, name, weight in named if name not in one.parameters_to_ignore], True
        groups = (
            getattr(self._optimizer(), "param_groups", [])
            if torch.distributed.is_available() and torch.distributed.is_initialized()
            else []
        )
        return [weight for group in groups for weight in group["params"]], False

    def _take_sample(self) -> None:
        job, own = self._job, self._batches.latest
        if job.is_capturing:
            return
        self._wait_for_gpu()
        now, (update, then, progress) = time.monotonic(), self._last
        weights, is_wrapped = self._weights()
        stats = torch.cuda.memory_stats_as_nested_dict(job.device)["allocated_bytes"]["all"] if job.device >= 0 else {}
        given = own.given if own else 0
        batches_each = (given - progress) / max(job.update - update, 1)
        job.note(
            SampleEntry(
                site=here(),
                digest=_digest(weights),
                is_wrapped=is_wrapped,
                collectives=_collectives_so_far(),
                own_seconds=now - self._updated_at,
                step_seconds=(now - then) / max(job.update - update, 1),
                allocated=stats.get("current", 0),
                peak=stats.get("peak", 0),
                capacity=torch.cuda.get_device_properties(job.device).total_memory if job.device >= 0 else 0,
                epochs=own.number if own else 0,
                updates_left=int((own.length - given) / batches_each)
                if own and own.length and batches_each > 0
                else -1,
            )
        )
        self._is_due, self._last = False, (job.update, now, given)
