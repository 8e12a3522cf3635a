"""The parts of a wrapper's call, one by one, as the engine asks for them of a scenario's model or a script's."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn.parallel import scatter_gather

from .._schema import Repair
from . import errors, frames
from .trial import Trial
from .values import Call


def graph_of(tensors: Iterable[Any]) -> set[Any]:
    """Autograd's nodes behind them, without those of leaves."""
    found: set[Any] = set()
    waiting = [getattr(tensor, "grad_fn", None) for tensor in tensors]
    while waiting:
        if (node := waiting.pop()) is not None and node not in found and node.next_functions:
            found.add(node)
            waiting += [following for following, _ in node.next_functions]
    return found


class RoutedModel(abc.ABC):
    running: ClassVar[RoutedModel | None] = None  # the one that torch's patched methods report to

    def __init__(self, session: Any, trial: Trial) -> None:
        self.session, self.settings = session, trial
        self.wrapper: Any = None  # the one that was called last
        self.spent: set[Any] = set()  # what a scenario's step has itself run backward through

    @abc.abstractmethod
    def route(self, wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any], original: Callable[[], Any]) -> Any:
        """A call of a wrapper."""

    @abc.abstractmethod
    def split_axis(self) -> int: ...

    def _forward_method(self) -> Callable[..., Any]:
        method: Callable[..., Any] = self.wrapper.module.forward
        return method

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return Call.of(self._forward_method(), tuple(args), dict(kwargs))

    def enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        call = self.session.enter(self._call(args, kwargs))
        return call.args, call.kwargs

    def as_replica(self, index: int, replica: nn.Module) -> Callable[..., Any]:
        callers_dtype = torch.get_autocast_dtype("cuda")

        def forward(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if isinstance(replica, torch.jit.ScriptModule):
                self.enter(args, kwargs)
            return replica(*args, **kwargs)

        def run(*args: Any, **kwargs: Any) -> Any:
            if Repair.REPLICA_AUTOCAST in self.settings.repairs:
                torch.set_autocast_dtype("cuda", callers_dtype)
            try:
                return self.session.as_replica(index, lambda: forward(args, kwargs))
            except Exception as error:
                errors.from_replicas[index] = error
                raise

        return run

    def forward(self, call: Call) -> Any:
        if not self.settings.provenance:
            return self.wrapper.module(*call.args, **call.kwargs)
        output, place = frames.with_return_line(lambda: self.wrapper.module(*call.args, **call.kwargs))
        self.session.note("output_returned", "output", place)
        return output

    def scatter(self, call: Call, devices: list[int]) -> list[Call]:
        if isinstance(self.wrapper, nn.DataParallel):
            args, kwargs = self.wrapper.scatter(call.args, call.kwargs, devices)
        else:
            args, kwargs = scatter_gather.scatter_kwargs(call.args, call.kwargs, devices, self.split_axis())
        return [self._call(*shard) for shard in zip(args, kwargs, strict=True)]

    def forward_replicas(self, calls: list[Call]) -> Any:
        replicas = self.wrapper.replicate(self.wrapper.module, self.wrapper.device_ids[: len(calls)])
        return self.wrapper.parallel_apply(replicas, [call.args for call in calls], [call.kwargs for call in calls])

    def gather(self, outputs: list[Any], device: int) -> Any:
        if isinstance(self.wrapper, nn.DataParallel):
            return self.wrapper.gather(outputs, device)
        return scatter_gather.gather(outputs, device, self.split_axis())

    def moves_arguments(self) -> bool:
        return bool(self.wrapper.device_ids)
