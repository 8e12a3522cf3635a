"""The part of a capture that a saved scenario is made from: the model, and the call that matters most."""

from __future__ import annotations

import contextlib
import operator
import os
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._adapter.values import Call
from .._capture import snapshot
from .._live.leaves import tensors
from .origins import CannotSave
from .recording import Event, went_wrong
from .scenario import Replay


class OnCpu(TorchFunctionMode):
    """Lets code that names a GPU run where there is none."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.cuda:
            return args[0]
        if func is torch.Tensor.to and len(args) > 1 and isinstance(args[1], (str, int, torch.device)):
            args = (args[0], "cpu", *args[2:])
        if str(kwargs.get("device")).startswith("cuda") or isinstance(kwargs.get("device"), int):
            kwargs["device"] = "cpu"
        return func(*args, **kwargs)


def _interest(call: Event) -> tuple[bool, ...]:
    return not went_wrong(call), call["direct"] is not None, not call["gradients"]


class Sample:
    def __init__(self, replay: Replay) -> None:
        if not replay.calls:
            raise CannotSave("the model was never called")
        self._replay, self.about, self.batch_dim = replay, replay.about, replay.batch_dim
        self._gpus: dict[int, tuple[int, Any]] = {}  # by a storage's address, which stays its own while it is held
        self.sites = [call["site"][0] for call in replay.calls if call["site"]]
        self.event = min(replay.calls, key=_interest)
        self.module, self.wrapper = self._load(self.about["file"])
        self.runs_on_cpu, self.has_rowless_output = False, bool(self.event.get("copies"))
        # The call may need its ranks, or be broken on any number of GPUs.
        with contextlib.suppress(Exception):
            self._look_at_output()
        self.has_rowless_output &= self.event["gradients"]

    def _look_at_output(self) -> None:
        module, call = self._load(self.about["file"])[0], self.call(self.event)
        way = self.about["entry"] if self.event["direct"] is None else self.event["direct"]
        rows = {one.size(self.batch_dim) for one in tensors(call).values() if one.dim() > self.batch_dim}
        with OnCpu(), torch.set_grad_enabled(self.event["gradients"]):
            output = (operator.attrgetter(way)(module) if way else module)(*call.args, **call.kwargs)
        self.runs_on_cpu = True
        self.has_rowless_output = any(
            one.requires_grad and rows.isdisjoint(one.shape) for one in tensors(output).values()
        )

    def _load(self, name: str) -> Any:
        """On the CPU, with devices named as in the script, and a note of where each tensor was."""

        def locate(storage: Any, location: str) -> Any:
            if location.startswith("cuda"):
                self._gpus[storage._cdata] = torch.device(location).index or 0, storage
            return storage

        snapshot.Loading.place = lambda device: device
        return torch.load(os.path.join(self._replay.folder, name), locate, weights_only=False)

    def gpu_of(self, tensor: torch.Tensor) -> int | None:
        dense = tensor._values() if tensor.is_sparse else tensor
        return self._gpus.get(dense.untyped_storage()._cdata, (None,))[0]

    def call(self, event: Event) -> Call:
        call: Call = self._load(event["arguments"])
        return call

    def like_calls(self) -> list[Event]:
        """The other calls that were made in the same mode."""
        modes = ("gradients", "autocast", "evaluating", "frozen")
        others = (call for call in self._replay.calls if call is not self.event)
        return [call for call in others if all(call[mode] == self.event[mode] for mode in modes)]
