"""Where ranks meet, what they say to each other, and which GPUs they touch."""

from __future__ import annotations

import inspect
import os
import threading
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .. import _schema as schema
from .._schema import Repair
from .._torch_names import Hook
from .lines import Lines
from .nodes import own_node
from .pace import JOIN, Pace
from .run import Run, here


class Ranks:
    def __init__(self, run: Run, lines: Lines, pace: Pace) -> None:
        self._run, self._lines, self._pace = run, lines, pace
        self._letter = "r"
        self._pinned_on: set[int] = set()
        vars(run.observer).update(
            before_collective=self._before_collective,
            after_collective=self._after_collective,
            first_use_of_gpu=self._first_use_of_gpu,
        )
        Hook.INIT_GROUP.wrap(self._meet, everywhere=True)  # a mesh may call it
        Hook.DESTROY_GROUP.wrap(self._leave, everywhere=True)
        Hook.JOIN.wrap(self._join)
        for hook in (Hook.SEND, Hook.RECEIVE, Hook.RECEIVE_OBJECTS, Hook.MONITORED_BARRIER, Hook.NEW_GROUP, Hook.WAIT):
            hook.wrap(self._wait)
        Hook.JOIN_BEGIN.wrap(self._begin_join)
        Hook.GROUP_SEND.wrap(self._send)
        Hook.GROUP_RECEIVE.wrap(self._receive)
        Hook.PIN.wrap(self._pin)

    def _meet(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        run = self._run
        if not run.active:
            return original(*args, **kwargs)
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        rank, world = (
            int(given[name] if given.get(name, -1) != -1 else os.getenv(name.upper()) or 0)
            for name in ("rank", "world_size")
        )
        if world > 1 and run.settings.reference_ranks not in (0, world):
            raise RuntimeError(f"it asks for {world} ranks, however it is started")
        run.note(schema.MeetingEntry(rank=rank, world=world, node=own_node(), site=here()))
        with run.journal.waiting("m"):
            original(*args, **kwargs)
        run.rank, run.world, run.takes_part = dist.get_rank(), dist.get_world_size(), True
        store = dist.distributed_c10d._get_default_store()
        board = store.compare_set("dpcheck/board", "", f"{run.world}-{os.getpid()}-{run.meetings}.board").decode()
        run.engine.join(board, run.rank, run.world, run.settings.has_other_hosts)
        if run.has(Repair.OWN_DEVICE):
            torch.cuda.set_device(run.rank % torch.cuda.device_count())
        return run.note(schema.MetEntry(rank=run.rank, world=run.world, node=own_node(), site=here()))

    def _leave(self, original: Callable[..., None], group: Any = None) -> None:
        if self._run.active and group in (None, dist.group.WORLD):
            self._run.engine.leave()
        original(group)

    def _join(self, original: Callable[..., Any], *args: Any) -> Any:
        if self._run.active:
            self._run.note(schema.JoinEntry(site=here()))
        return original(*args)

    def _begin_join(self, original: Callable[..., Any], *args: Any) -> Any:
        self._pace.forbid_skipping(JOIN)
        return original(*args)

    def _send(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._run.step >= 0:
            self._pace.forbid_skipping("its ranks send each other tensors, as a pipeline's do")
        return original(*args, **kwargs)

    def _pin(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.note_current_gpu()
        return original(*args, **kwargs)

    def note_current_gpu(self) -> None:
        """Pinning memory starts CUDA there, though no tensor lies on it."""
        is_wanted = self._run.watches and self._run.world > 1 and threading.current_thread() is threading.main_thread()
        if is_wanted and (index := torch.cuda.current_device()) not in self._pinned_on:
            self._pinned_on.add(index)
            self._first_use_of_gpu(index, pins=True)

    def _receive(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._run.active and self._run.backwards > 0:
            self._pace.stop_if_over(torch.is_grad_enabled())  # as the stage before has, which will send no more
        return original(*args, **kwargs)

    def _wait(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self._run.active:
            return original(*args, **kwargs)
        with self._run.journal.waiting():
            return original(*args, **kwargs)

    def _before_collective(
        self, operation: str, arguments: str, in_backward: bool, ranks: int, of_activations: bool
    ) -> None:
        run = self._run
        run.collectives += 1
        if run.watches:
            run.note(
                schema.CollectiveEntry(
                    operation=operation,
                    arguments=arguments,
                    in_backward=in_backward,
                    in_call=run.in_call,
                    in_step=run.in_step,
                    ranks=ranks,
                    of_activations=of_activations and torch.is_grad_enabled(),
                    backwards=run.backwards,
                    site=here(),
                )
            )
        self._letter = run.journal.show("w")

    def _after_collective(self, of_whole_world: bool) -> None:
        self._run.journal.show(self._letter)
        if of_whole_world:
            self._run.meetings += 1
            self._lines.trail.clear()

    def _first_use_of_gpu(self, index: int, pins: bool = False) -> None:
        if self._run.active:
            self._run.note(
                schema.GpuEntry(index=index, pins=pins, visible=os.getenv("CUDA_VISIBLE_DEVICES", ""), site=here())
            )
