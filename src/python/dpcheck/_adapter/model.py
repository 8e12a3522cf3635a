"""The model of one trial, under PyTorch's own wrappers."""

from __future__ import annotations

import contextlib
import functools
import gc
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch import nn

from .._schema import Repair
from . import draws, errors, frames, fully_sharded, state
from .entry import Entry
from .fully_sharded import FullySharded
from .holders import Holders
from .routing import RoutedModel, graph_of
from .trial import Trial
from .wrappers import DEFAULT_WRAP, WRAPPERS

_MANY_WEIGHTS = 16_000_000  # a collection takes longer than a small model's trial


class ModelSource(Protocol):
    """What a model needs of its scenario."""

    batch_dim: int
    entry: str
    read_attributes: Sequence[tuple[str, str]]
    step: Any
    wrap: Any

    def new_module(self, device: torch.device) -> nn.Module: ...
    def take_step(self, model: Model, batch: Any) -> torch.Tensor | None: ...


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


class Model(RoutedModel):
    def __init__(self, scenario: ModelSource, session: Any) -> None:
        super().__init__(session, Trial.of(session))
        self.scenario = scenario
        self.device = torch.device(self.settings.device)
        self.module = self._build()
        self.wrapped: Any = None  # what the step gets
        self.carried: dict[str, Any] = {}
        repaired = self.settings.repairs.get(Repair.ENTRY)
        entry = scenario.entry if repaired is None else repaired.subject
        self.entry = Entry(self.module, entry, lambda: self.wrapped) if entry else None
        self._hooked: set[int] = set()
        RoutedModel.running = self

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
        RoutedModel.running = None
        # The model is part of reference cycles, and its memory must be free before the next trial.
        is_ddp = isinstance(vars(self).get("wrapped"), nn.parallel.DistributedDataParallel)
        is_large = is_ddp and sum(one.numel() for _, one in self.parameters()) > _MANY_WEIGHTS
        vars(self).clear()
        if is_large:
            gc.collect()  # DDP has cycles of its own

    def wrap(self) -> None:
        strategy, devices = self.settings.strategy, self.settings.devices
        if self.settings.sharded:
            self.wrapped = self._shard(strategy, list(devices)) if self.settings.wrapped else Unwrapped(self)
        elif self.scenario.wrap is not None:
            self.wrapped = self.scenario.wrap(self.module, strategy, list(devices))
        elif not self.settings.wrapped:
            self.wrapped = Unwrapped(self)
        else:
            self.wrapped = DEFAULT_WRAP[strategy](self.module, devices, self.scenario.batch_dim)
        if self._is_wrapper(self.wrapped):
            self.wrapper = self.wrapped
            self._watch(self.wrapped.module)
            self.wrapped.register_forward_hook(lambda _, __, output: self.session.returned(output))

    def _shard(self, strategy: str, devices: list[int]) -> FullySharded:
        whole, wrap = self.parameters(), self.scenario.wrap
        sharded = fully_sharded.shard(self.module) if wrap is None else wrap(self.module, strategy, devices)
        if not hasattr(sharded, "set_requires_gradient_sync"):
            raise TypeError("for the strategy 'fsdp', `wrap` must return the model that it has given to `fully_shard`")
        return FullySharded(sharded, whole, self.device, self.route)

    def _watch(self, module: nn.Module) -> None:
        # A scripted module takes no hooks, so its replicas are announced by `as_replica`.
        if id(module) not in self._hooked and not isinstance(module, torch.jit.ScriptModule):
            self._hooked.add(id(module))
            module.register_forward_pre_hook(self._enter, with_kwargs=True, prepend=True)

    @staticmethod
    def _is_wrapper(candidate: Any) -> bool:
        return isinstance(candidate, (*WRAPPERS, Unwrapped, FullySharded))

    def step(self, batch: Any) -> torch.Tensor | None:
        errors.from_replicas.clear()
        sharded = self.wrapped if isinstance(self.wrapped, FullySharded) else None
        if sharded:
            self.session.aside(sharded.take_weights)
        draws.hold(self.session.drew_random, self.settings.repairs.number(Repair.OTHER_DRAWS))
        try:
            loss = self._default_step(batch) if self.scenario.step is None else self.scenario.take_step(self, batch)
            if (
                loss is not None
                and loss.requires_grad
                and self.spent.isdisjoint(graph_of([loss]) if self.spent else ())
            ):
                loss.backward()
            if sharded:
                sharded.give_gradients()
            return loss
        finally:
            self.spent.clear()
            draws.hold(None)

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

    def _forward_method(self) -> Callable[..., Any]:
        return self.entry.method if self.entry else super()._forward_method()

    def _enter(self, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.entry is not None and self.entry.inside():
            return None
        return self.enter(args, kwargs)

    def split_axis(self) -> int:
        return int(self.wrapper.dim if isinstance(self.wrapper, nn.DataParallel) else self.scenario.batch_dim)

    def _root(self) -> nn.Module:
        """`wrap` may have converted the module into another, as SyncBatchNorm does."""
        root: nn.Module = self.wrapped.module if isinstance(self.wrapped, WRAPPERS) else self.module
        return root

    def parameters(self) -> list[tuple[str, torch.Tensor]]:
        if isinstance(self.wrapped, FullySharded):
            return self.wrapped.whole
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
