"""The script's calls of its models: the outermost modules with parameters, in a wrapper or not."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.utils import _to_kwargs
from torch.nn.parallel import DistributedDataParallel

from .. import _schema as schema
from .. import virtual_gpu
from .._adapter import cards, errors, frames
from .._adapter.routing import RoutedModel
from .._adapter.wrappers import holds_wrapper
from .._schema import Repair, Site
from .._torch_names import Hook
from . import wholes
from .leaves import tensors
from .model import LiveModel, unwrapped
from .pieces import local
from .repeats import Repeats
from .run import Run, here
from .variables import Variables
from .weights import Named, Weights, is_plain

_MOST_ROWS_NOTED = 512  # of one call
_FROZEN_TENSORS = 8
_MOST_FROZEN_ELEMENTS = 1 << 20
_CONSTRUCTOR_SITE = "_dpcheck_defined"


@dataclasses.dataclass
class _Root:
    key: str
    site: Site
    step: int = -1  # of its last call
    restore: Callable[[], None] | None = None


def _parameters_of(module: nn.Module) -> Named:
    return [(name, wholes.of(one)) for name, one in module.named_parameters()]


def _state_of(module: nn.Module) -> Named:
    return [*_parameters_of(module), *module.named_buffers()]


def _row_digests(rows: torch.Tensor) -> list[int]:
    """Zeros add nothing, so padding with them changes no digest."""
    flat = rows.detach()[:_MOST_ROWS_NOTED].cpu().reshape(min(len(rows), _MOST_ROWS_NOTED), -1)
    bits = (flat.float().view(torch.int32) if flat.is_floating_point() else flat).long()
    places = torch.arange(1, bits.size(1) + 1, device="cpu") * 0x1E3779B97F4A7C15
    mixed = bits * (places ^ (places >> 29) | 1)
    return list((mixed ^ (mixed >> 31)).sum(1).tolist())


def unwrap_on_one_gpu(run: Run) -> None:
    """There DDP only moves the arguments, so the reference shares none of its faults."""

    def forward(original: Callable[..., Any], wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not run.active or run.settings.reference_ranks != 1:
            return original(wrapper, *args, **kwargs)
        if wrapper.device_ids:
            moved, named = _to_kwargs(args, kwargs, torch.device(wrapper.device_type, wrapper.device_ids[0]), False)
            args, kwargs = (moved[0], named[0]) if moved else ((), {})
        return wrapper.module(*args, **kwargs)

    Hook.DDP_FORWARD.wrap(forward)


class Calls:
    def __init__(self, run: Run, weights: Weights, repeats: Repeats, variables: Variables) -> None:
        self._run, self._weights, self._repeats, self._variables = run, weights, repeats, variables
        self._roots: weakref.WeakKeyDictionary[nn.Module, _Root] = weakref.WeakKeyDictionary()
        self._wrappers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._made: dict[nn.Module, nn.Module] = {}  # wrappers in place of the function `data_parallel`
        self._awaits_input = True  # until the first training call after a backward
        self.awaits_layer = True  # likewise, until the first module with parameters of its own
        self._in_first_call = False
        self.called: dict[nn.Module, Any] = {}  # in this step, each with its wrapper
        self.before_call: list[Callable[[bool], None]] = []  # told whether it trains
        self.after_evaluating: list[Callable[[nn.Module], None]] = []
        self.serves_training: Callable[[], bool] = lambda: False  # a call without gradients, such as a teacher's
        self.evaluates_loader = False
        self.steps_at_backward = True
        self._no_sync_site: Site = None
        self.unsynced_at: Site = None  # the `no_sync` around the last training call
        run.at_begin.append(self._begin)
        Hook.MODULE_CALL.wrap(self._call_module)
        Hook.MODULE_CONVERT.wrap(self._convert)
        Hook.DP_BUILD.wrap(self._build_dp)
        Hook.DP_FUNCTION.wrap(self._call_in_parallel)
        Hook.DDP_BUILD.wrap(self._build_ddp)
        Hook.DDP_NO_SYNC.wrap(self._stop_syncing)
        nn.modules.module.register_module_parameter_registration_hook(self._note_definition)

    def _begin(self) -> None:
        self._model = RoutedModel.running = LiveModel(self._run, self._route)
        self._run.engine.attach(self._model)

    def after_backward(self) -> None:
        self._variables.after_backward()
        self._awaits_input = self.awaits_layer = True

    def all_evaluate(self) -> bool:
        return len(self._roots) > 0 and not any(root.training for root in list(self._roots))

    def named_parameters(self) -> Named:
        return [named for root in list(self._roots) for named in _parameters_of(root)]

    def note_frozen(self, trained: list[torch.Tensor]) -> None:
        """Of the models that this step has called. A few small tensors stand for the rest."""
        held = set(map(id, trained))
        for module in self.called:
            small = [one for _, one in _parameters_of(module) if is_plain(one) and one.numel() <= _MOST_FROZEN_ELEMENTS]
            frozen = [one for one in small if id(one) not in held]
            if sample := frozen[:: len(frozen) // _FROZEN_TENSORS + 1]:
                root, digest = self._roots[module], hash(tuple(map(self._run.native.digest, sample)))
                self._run.note(schema.FrozenEntry(model=root.key, digest=digest, site=root.site))

    def named_buffers(self) -> Named:
        """Of the models that this step has called."""
        named = [
            (name if len(self.called) == 1 else f"{type(root).__name__}.{name}", buffer)
            for root in self.called
            for name, buffer in root.named_buffers()
        ]
        return [one for one in dict(named).items() if is_plain(one[1])]

    def _note_definition(self, module: nn.Module, name: str, _: Any) -> None:
        if self._run.active and self._run.trial.provenance:
            vars(module).setdefault(_CONSTRUCTOR_SITE, {})[name] = frames.here()

    def _adopt(self, module: nn.Module) -> None:
        for path, part in module.named_modules():
            vars(part).setdefault(frames.MODULE_NAME, path)
            for name, place in vars(part).pop(_CONSTRUCTOR_SITE, {}).items():
                self._run.session.note("parameter_defined", f"{path}.{name}".lstrip("."), place)
        narrow = (one.is_floating_point() and one.dtype != torch.float64 for _, one in _state_of(module))
        if self._run.trial.float64 and any(narrow):
            self._run.aside(module.double)

    def _build_dp(self, original: Callable[..., None], wrapper: Any, /, *args: Any, **kwargs: Any) -> None:
        if not self._run.active or self._run.in_call:
            return original(wrapper, *args, **kwargs)
        if self._run.settings.reference_ranks == 1:
            args, kwargs = (
                args[:1],
                {name: one for name, one in kwargs.items() if name == "module"}
                | {"dim": args[3] if len(args) > 3 else kwargs.get("dim", 0)},
            )
            kwargs["device_ids"] = [0]
        elif self._run.settings.adds_gpus and (named := args[1] if len(args) > 1 else kwargs.get("device_ids")):
            indices = [one if isinstance(one, int) else torch.device(one).index or 0 for one in named]
            show = cards.show if self._run.settings.adds_gpus == "shared" else virtual_gpu.install
            show(max(torch.cuda.device_count(), max(indices) + 1))
        original(wrapper, *args, **kwargs)
        self._wrappers.add(wrapper)
        self._adopt(wrapper.module)
        return self._run.note(
            schema.WrapperEntry(
                is_ddp=False, gpus=len(wrapper.device_ids), axis=wrapper.dim, buffers=[], frozen=[], site=here()
            )
        )

    def _call_in_parallel(self, original: Callable[..., Any], module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not self._run.active or self._run.in_call:
            return original(module, *args, **kwargs)
        call = inspect.signature(original).bind(module, *args, **kwargs)
        call.apply_defaults()
        _, inputs, gpus, output_gpu, axis, keywords = call.arguments.values()
        if module not in self._made:
            self._made[module] = nn.DataParallel(module, gpus and list(gpus), output_gpu, axis)
        inputs = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
        return self._made[module](*inputs, **keywords or {})

    def _build_ddp(
        self, original: Callable[..., None], wrapper: Any, /, module: Any, *args: Any, **kwargs: Any
    ) -> None:
        if not self._run.active:
            return original(wrapper, module, *args, **kwargs)
        self._adopt(module)  # its buckets take the weights' dtype for good
        buffers = [name for name, _ in module.named_buffers()]
        frozen = [name for name, one in module.named_parameters() if not one.requires_grad]
        self._run.note(
            schema.WrapperEntry(is_ddp=True, gpus=self._run.world, axis=0, buffers=buffers, frozen=frozen, site=here())
        )
        with self._run.journal.waiting():
            original(wrapper, module, *args, **kwargs)
        return self._wrappers.add(wrapper)

    def _stop_syncing(self, original: Callable[[Any], Any], wrapper: Any) -> Any:
        self._no_sync_site = here() if self._run.active and self._run.trial.provenance else None
        return original(wrapper)

    def _is_wrapped(self, module: nn.Module) -> bool:
        return any(part is module for wrapper in list(self._wrappers) for part in wrapper.modules())

    def _convert(self, original: Callable[..., Any], module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if not self._run.active or not self._run.trial.provenance or not self._is_wrapped(module):
            return original(module, *args, **kwargs)
        before = [one.device for one in module.parameters()]
        converted = original(module, *args, **kwargs)
        if before != [one.device for one in module.parameters()]:
            self._run.session.note("model_moved", "", frames.here())
        return converted

    def _call_module(self, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not self._run.active or torch._C._current_graph_task_id() != -1 or torch._C._get_tracing_state():
            return original(module, *args, **kwargs)
        if self._repeats.is_on:
            return self._repeats.call(module, (args, kwargs), lambda: original(module, *args, **kwargs))
        if self._run.in_call:
            root = self._model.wrapper.module
            is_root = (
                type(module) is type(root) and vars(module).get(frames.MODULE_NAME) == vars(root)[frames.MODULE_NAME]
            )
            if is_root and self._run.session.inside_call():
                args, kwargs = self._model.enter(args, kwargs)
            if self.awaits_layer and self._in_first_call and module._parameters:
                self._note_layer(args, kwargs)
            return original(module, *args, **kwargs)
        if module not in self._roots and (next(module.parameters(), None) is None or holds_wrapper(module)):
            return original(module, *args, **kwargs)
        if (
            self._run.trial.provenance
            and torch.is_grad_enabled()
            and not self._run.skipping
            and self._is_wrapped(module)
        ):
            self._run.session.note("bypass", "", frames.here())
        return self._route(
            unwrapped(module), args, kwargs, lambda: self._call_module(original, module, *args, **kwargs)
        )

    def _note_layer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.awaits_layer = False
        if (first := _first_data(args, kwargs)) is None:
            return
        if not self._run.shards:
            self._run.engine.note_input(first, True)
        if self._run.trial.notes_state and first.dim() > 0 and first.numel() > 0:
            self._run.rows_of_update += self._run.aside(lambda: _row_digests(first))
        if (
            self._run.watches_rows
            and (self._run.world > 1 or self._run.settings.ranks > 1)
            and first.dim() > 0
            and first.numel() > 0
        ):
            digests = self._run.aside(lambda: _row_digests(first))
            self._run.note(schema.RowsEntry(digests=digests, shape=list(first.shape), site=here()))

    def _note_evaluated_rows(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (first := _first_data(args, kwargs)) is not None and first.dim() > 0 and first.numel() > 0:
            digests = self._run.aside(lambda: _row_digests(first))
            self._run.note(schema.EvaluatedRowsEntry(digests=digests, shape=list(first.shape)))

    def _prepare(self, module: nn.Module, wrapper: Any) -> None:
        run = self._run
        if (root := self._roots.get(module)) is None:
            self._adopt(module)
            # A part of a model that is being trained has its weights already. The first run may have met it earlier.
            known = {id(one) for _, one in self.named_parameters()} if run.compares and run.step > 0 else set()
            root = self._roots[module] = _Root(self._weights.key_for(_state_of(module)), here())
            if not all(id(one) in known for _, one in _parameters_of(module)):
                self._weights.match(root.key, _state_of(module))
            gpus = sorted({one.device.index for one in module.parameters() if one.is_cuda})
            run.note(schema.RootEntry(gpus=gpus, site=root.site))
            root.restore = self._model.save_state() if run.has(Repair.HOLD_STATE) else None
        elif root.step != run.step and self.steps_at_backward:
            self._weights.match(f"{root.key}.{run.step}", list(module.named_parameters()))
        if root.step != run.step and root.restore is not None:
            root.restore()
        shared = run.trial.repairs.get(Repair.SAME_MODEL)
        for one in module.parameters() if root.step != run.step and shared and shared.subject == root.key else ():
            dist.broadcast(one.data, 0)
        root.step = run.step
        self.called[module] = wrapper
        ids = wrapper.device_ids if isinstance(wrapper, nn.DataParallel) else []
        run.engine.set_gpus(ids or [one.device.index for one in module.parameters() if one.is_cuda][:1])

    def _route(self, wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any], original: Callable[[], Any]) -> Any:
        run, trains = self._run, torch.is_grad_enabled()
        if self._run.in_call or not run.active:
            return original()
        run.begin_steps()
        run.progress.note_model_call()
        self._model.wrapper = wrapper
        if not run.skipping or wrapper.module not in self._roots:
            self._prepare(wrapper.module, wrapper)
        for work in self.before_call:
            work(trains)
        if run.trial.printed and not trains and not self.evaluates_loader:
            self._note_evaluated_rows(args, kwargs)
        if run.skipping or (run.repeats_batch and not trains):
            return self._call_unrecorded(wrapper, (args, kwargs), original, trains)
        if trains:
            self.unsynced_at = None if getattr(wrapper, "require_backward_grad_sync", True) else self._no_sync_site
        counts = trains or not run.settings.trains
        self._in_first_call = counts and (self._awaits_input or not trains)
        # A pipeline makes several calls before its first backward.
        if (self._in_first_call or (counts and run.shards)) and (first := _first_data(args, kwargs)) is not None:
            if self._in_first_call and trains and first.dim() > 0:
                self._variables.before_input(first, args, kwargs)
            run.engine.note_input(first, False)
        self._awaits_input &= not counts
        errors.from_replicas.clear()
        self._run.in_call = True
        try:
            with run.journal.waiting(), run.constant_draws(), self._as_repaired(wrapper, trains):
                is_plain_call = (
                    (run.watches or run.shards) and not run.trial.provenance and not run.has(Repair.KEEP_ON_CPU)
                )
                output = original() if is_plain_call else self._model.through_session(args, kwargs, original)
        finally:
            self._run.in_call = False
            for after in self.after_evaluating if not trains else ():
                after(wrapper.module)
        if run.compares and not run.shards and (counts or run.settings.ranks == 1):
            run.session.returned(output)
        if trains:
            self._repeats.see_output(wrapper.module, output)
        return output

    def _call_unrecorded(self, wrapper: Any, call: tuple[Any, Any], original: Callable[[], Any], trains: bool) -> Any:
        run = self._run
        self._in_first_call, run.in_call = False, True
        try:
            if trains:
                return self._repeats.train(wrapper, call, original)
            with run.journal.waiting(), run.constant_draws():
                if run.repeats_batch:
                    with self._as_repaired(wrapper, trains):
                        return self._repeats.evaluate(wrapper, call, original)
                if self.serves_training():
                    return self._repeats.train(wrapper, call, original)
                with self._as_repaired(wrapper, trains):
                    return original()
        finally:
            run.in_call = False
            for after in self.after_evaluating if not trains else ():
                after(wrapper.module)

    @contextlib.contextmanager
    def _as_repaired(self, wrapper: Any, trains: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if self._run.settings.by_hand and isinstance(wrapper, DistributedDataParallel):
                # Buffers are still broadcast.
                stack.callback(
                    setattr, wrapper, "require_forward_param_sync", trains and wrapper.require_backward_grad_sync
                )
                stack.enter_context(wrapper.no_sync())
            if not trains and self._run.has(Repair.SCRAMBLE_EVALUATION):
                for values in (local(one).data for one in wrapper.module.parameters()):
                    stack.callback(values.copy_, values.clone())
                    values.copy_(values.flatten().roll(1).view_as(values) * -1.5)
            yield


def _first_data(args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor | None:
    first = next(iter(tensors((args, kwargs)).values()), None)
    return (
        first
        if first is not None and is_plain(first) and not first.requires_grad and first.layout == torch.strided
        else None
    )
