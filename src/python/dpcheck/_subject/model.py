"""The model of one trial, under PyTorch's own wrappers."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import torch
from torch import nn
from torch.nn.parallel import scatter_gather

from . import draws, errors, frames, state
from .entry import Entry
from .holders import Holders
from .values import Call
from .wrappers import DEFAULT_WRAP, WRAPPERS


class ModelSource(Protocol):
    """What a model needs of its scenario."""

    batch_dim: int
    entry: str
    read_attributes: Sequence[tuple[str, str]]
    step: Any
    wrap: Any

    def new_module(self, device: torch.device) -> nn.Module: ...
    def take_step(self, model: Model, batch: Any) -> torch.Tensor | None: ...


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the adapter must know of the trial."""

    strategy: str
    device: str
    devices: list[int]
    wrapped: bool
    float64: bool
    provenance: bool
    repairs: dict[str, str]  # by the names of protocol/repair.h, each with its subject
    recorded: bool


class Unwrapped(nn.Module):
    """Stands where the wrapper will, so that one `step` serves every run."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.module = model.module
        self.device = self.src_device_obj = model.device
        self.device_ids = model.settings.devices
        self.dim = model.scenario.batch_dim
        self.require_backward_grad_sync = True
        self._route = model.route

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._route(self, args, kwargs, lambda: self.module(*args, **kwargs))

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def join(self, *_: Any, **__: Any) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class Model:
    running: ClassVar[Model | None] = None  # the one that torch's patched methods report to

    def __init__(self, scenario: ModelSource, session: Any) -> None:
        self.scenario, self.session = scenario, session
        self.settings = Settings(**session.settings())
        self.device = torch.device(self.settings.device)
        self.module = self._build()
        self.wrapped: Any = None  # what the step gets
        self.wrapper: Any = None  # the wrapper that was called last, which may lie deeper
        self.carried: dict[str, Any] = {}
        entry = self.settings.repairs.get("entry") or scenario.entry
        self.entry = Entry(self.module, entry, lambda: self.wrapped) if entry else None
        self._hooked: set[int] = set()
        Model.running = self

    def _build(self) -> nn.Module:
        places: dict[tuple[int, str], frames.Place | None] = {}

        def note_place(module: nn.Module, name: str, _: Any) -> None:
            if self.settings.provenance:
                places[id(module), name] = frames.here()

        with nn.modules.module.register_module_parameter_registration_hook(note_place):
            module = self.scenario.new_module(self.device)
        for path, part in module.named_modules():
            vars(part)[frames.MODULE_NAME] = path
            for name in part._parameters if places else ():
                self.session.note("parameter_defined", f"{path}.{name}".lstrip("."), places.get((id(part), name)))
        return (module.double() if self.settings.float64 else module).to(self.device)

    def close(self) -> None:
        Model.running = None
        # The model is part of reference cycles, and its memory must be free before the next trial.
        vars(self).clear()

    def wrap(self) -> None:
        strategy, devices = self.settings.strategy, self.settings.devices
        if self.scenario.wrap is not None:
            self.wrapped = self.scenario.wrap(self.module, strategy, list(devices))
        elif not self.settings.wrapped:
            self.wrapped = Unwrapped(self)
        else:
            self.wrapped = DEFAULT_WRAP[strategy](self.module, devices, self.scenario.batch_dim)
        if self._is_wrapper(self.wrapped):
            self.wrapper = self.wrapped
            self._watch(self.wrapped.module)
            self.wrapped.register_forward_hook(lambda _, __, output: self.session.returned(output))

    def _watch(self, module: nn.Module) -> None:
        # A scripted module takes no hooks, so its replicas are announced by `as_replica`.
        if id(module) not in self._hooked and not isinstance(module, torch.jit.ScriptModule):
            self._hooked.add(id(module))
            module.register_forward_pre_hook(self._enter, with_kwargs=True, prepend=True)

    @staticmethod
    def _is_wrapper(candidate: Any) -> bool:
        return isinstance(candidate, (*WRAPPERS, Unwrapped))

    def step(self, batch: Any) -> torch.Tensor | None:
        errors.from_replicas.clear()
        draws.on_draw = self.session.drew_random
        try:
            loss = self._default_step(batch) if self.scenario.step is None else self.scenario.take_step(self, batch)
            if loss is not None and loss.requires_grad:
                loss.backward()
            return loss
        finally:
            draws.on_draw = None

    def _default_step(self, batch: Any) -> Any:
        if isinstance(batch, Mapping):
            return self.session.weigh(self.wrapped(**batch))
        spread = type(batch) in (tuple, list)
        return self.session.weigh(self.wrapped(*batch) if spread else self.wrapped(batch))

    def route(self, wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any], original: Callable[[], Any]) -> Any:
        self.wrapper = wrapper
        errors.from_replicas.clear()
        self._watch(wrapper.module)
        output = self.session.route(self._call(args, kwargs), original)
        if not self._is_wrapper(self.wrapped):
            self.session.returned(output)
        return output

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        return Call.of(self.entry.method if self.entry else self.wrapper.module.forward, tuple(args), dict(kwargs))

    def _enter(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.entry is not None and self.entry.inside():
            return None
        call = self.session.enter(self._call(args, kwargs))
        return call.args, call.kwargs

    def as_replica(self, index: int, replica: nn.Module) -> Callable[..., Any]:
        def forward(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if isinstance(replica, torch.jit.ScriptModule):
                self._enter(replica, args, kwargs)
            return replica(*args, **kwargs)

        def run(*args: Any, **kwargs: Any) -> Any:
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

    def split_axis(self) -> int:
        return int(self.wrapper.dim if isinstance(self.wrapper, nn.DataParallel) else self.scenario.batch_dim)

    def moves_arguments(self) -> bool:
        return bool(self.wrapper.device_ids)

    def _root(self) -> nn.Module:
        """`wrap` may have converted the module into another, as SyncBatchNorm does."""
        root: nn.Module = self.wrapped.module if isinstance(self.wrapped, WRAPPERS) else self.module
        return root

    def parameters(self) -> list[tuple[str, torch.Tensor]]:
        return [named for named in self._root().named_parameters() if not nn.parameter.is_lazy(named[1])]

    def buffers(self) -> list[tuple[str, torch.Tensor]]:
        buffers = [named for named in self._root().named_buffers() if not nn.parameter.is_lazy(named[1])]
        for path, name in self.scenario.read_attributes:
            value = vars(self.module.get_submodule(path)).get(name)
            if isinstance(value, (torch.Tensor, int, float)):
                buffers.append((f"{path}.{name}".lstrip("."), torch.as_tensor(value).detach().double()))
        return buffers

    def save_state(self) -> Callable[[], None]:
        return state.save_module(self._root())

    def forget_carried_state(self) -> None:
        self.carried.clear()

    @functools.cached_property
    def _holders(self) -> Holders:
        return Holders(self.module, self.scenario.step, self.carried)

    def holders(self) -> list[tuple[str, int, int, frames.Place | None]]:
        return self._holders.measure()

    def release(self, name: str) -> None:
        self._holders.release(name)
