"""DeepSpeed's engine: its step is an update, and ZeRO's partitions are seen whole."""

from __future__ import annotations

import contextlib
import inspect
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode

from .._adapter import frames
from .._schema import EmptyWeightEntry, EngineEntry, Repair
from .._torch_names import DeepSpeedHook, Hook
from ..virtual_gpu._rebind import around, when_imported
from . import wholes
from .leaves import dictionaries, tensors
from .repeats import Repeats
from .run import Run, here
from .updates import Updates
from .wholes import WholeOptimizer

# In a run that is compared. A dynamic one would leave out other steps on one GPU than on several.
_LOSS_SCALE = 256


def _deepspeed_calls() -> bool:
    """Directly, or through torch."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frames.owner(frame) in (frames.Owner.USER, frames.Owner.LIBRARY):
            return bool(frame.f_globals.get("__name__", "").startswith("deepspeed."))
    return True


@contextlib.contextmanager
def _without_step(optimizer: Any) -> Iterator[None]:
    own = vars(optimizer).get("step")  # a scheduler puts one there
    optimizer.step, optimizer.overflow = lambda *_, **__: None, False
    try:
        yield
    finally:
        vars(optimizer).update(step=own) if own else vars(optimizer).pop("step")


def _given_parameters(arguments: dict[str, Any]) -> list[torch.Tensor]:
    """Those that an engine with these arguments will train. Generators among them become lists."""
    if isinstance(optimizer := arguments.get("optimizer"), torch.optim.Optimizer):
        given = optimizer.param_groups
    elif arguments.get("model_parameters") is not None:
        given = arguments["model_parameters"] = list(arguments["model_parameters"])
    else:
        given = list(arguments["model"].parameters())
    found: list[torch.Tensor] = []
    for one in given:
        if isinstance(one, dict):
            one["params"] = [one["params"]] if isinstance(one["params"], torch.Tensor) else list(one["params"])
        found += one["params"] if isinstance(one, dict) else [one]
    return [one for one in found if one.requires_grad]


class _EmptyWeights(TorchFunctionMode):
    """Notes each line that computes with a partitioned weight."""

    def __init__(self, run: Run, model: torch.nn.Module) -> None:
        super().__init__()
        self._run, self._names = run, {id(one): name for name, one in model.named_parameters()}
        self._noted: set[str] = set()

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        empty = [one for one in tensors((args, kwargs)).values() if id(one) in self._names and one.numel() == 0]
        is_query = function.__name__ in ("__get__", "__hash__", "numel", "size", "dim", "is_floating_point")
        if empty and not is_query and frames.caller() is not frames.Owner.DPCHECK and not _deepspeed_calls():
            self._note(self._names[id(empty[0])])
        return function(*args, **kwargs or {})

    def _note(self, name: str) -> None:
        if self._run.active and not self._run.in_step and repr(site := here()) not in self._noted:
            self._noted.add(repr(site))
            self._run.note(EmptyWeightEntry(name=name, is_saved=False, site=site))


class Engines:
    def __init__(self, run: Run, updates: Updates, repeats: Repeats) -> None:
        self._run, self._updates, self._repeats = run, updates, repeats
        self._optimizers: weakref.WeakKeyDictionary[Any, WholeOptimizer] = weakref.WeakKeyDictionary()
        self._partitioned: set[str] = set()  # the names of such weights
        self._unhooked: list[Callable[[], Any]] = []
        DeepSpeedHook.BUILD.wrap(self._build)
        DeepSpeedHook.BACKWARD.wrap(self._backward)
        DeepSpeedHook.STEP.wrap(self._step)
        DeepSpeedHook.ZERO_CONFIG.wrap(self._configure_zero)
        DeepSpeedHook.FLOAT16_CONFIG.wrap(self._configure_float16)
        DeepSpeedHook.BATCH_ASSERTION.wrap(self._assert_batch)
        DeepSpeedHook.PARTITION.wrap(self._partition)
        DeepSpeedHook.CONSOLIDATE.wrap(self._consolidate)
        DeepSpeedHook.HOOK_OUTPUTS.wrap(self._hook_outputs)
        Hook.BACKWARD.wrap(self._hook_late)
        Hook.SAVE.wrap(self._save)
        when_imported("safetensors.torch", lambda module: around(module, "save_file", self._save))

    @property
    def _keeps_weights_whole(self) -> bool:
        """So that the reference does not share a misuse of partitioned ones."""
        run = self._run
        return run.active and (
            run.settings.reference_ranks > 0 or run.settings.by_hand or run.has(Repair.WHOLE_WEIGHTS)
        )

    def _configure_zero(self, original: Callable[..., Any], given: Any) -> Any:
        config = original(given)
        if config.stage == 3 and self._keeps_weights_whole:
            config = original({"zero_optimization": {"stage": 2, "offload_optimizer": config.offload_optimizer}})
        return config

    def _configure_float16(self, original: Callable[..., Any], given: Any) -> Any:
        config = original(given)
        if self._run.compares:
            config.loss_scale = _LOSS_SCALE
        return config

    def _assert_batch(self, original: Callable[[Any], None], config: Any) -> None:
        if not self._run.active or not self._run.settings.reference_ranks:
            original(config)

    def _partition(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        call = inspect.signature(original).bind(*args, **kwargs)
        if self._keeps_weights_whole:
            call.arguments.update(enabled=False, module=None)
        original(*call.args, **call.kwargs)

    def _consolidate(self, original: Callable[..., Any], engine: Any, *args: Any, **kwargs: Any) -> Any:
        return engine.module.state_dict() if self._keeps_weights_whole else original(engine, *args, **kwargs)

    def _build(self, original: Callable[..., None], engine: Any, *args: Any, **kwargs: Any) -> None:
        run = self._run
        if not run.active:
            return original(engine, *args, **kwargs)
        call = inspect.signature(original).bind(engine, *args, **kwargs)
        trained = _given_parameters(call.arguments)
        original(*call.args, **call.kwargs)
        run.note(EngineEntry(stage=int(engine.zero_optimization_stage()), site=here()))
        for name, parameter in engine.module.named_parameters():
            wholes.add(parameter)
            self._partitioned |= {name} if wholes.is_partitioned(parameter) else set()
        if (inner := getattr(engine, "basic_optimizer", None)) is not None:
            self._optimizers[engine] = WholeOptimizer(engine.optimizer, trained)
            self._updates.replace_optimizer(inner, self._optimizers[engine])
        if self._partitioned and run.trial.provenance:
            _EmptyWeights(run, engine.module).__enter__()  # type: ignore[no-untyped-call]
        return None

    def _hook_outputs(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Each term of the loss is differentiated by itself, which the engine must not take for its backward pass."""
        if not self._run.active or not self._run.settings.by_hand or not torch.is_grad_enabled():
            return original(*args, **kwargs)
        return self._unhooked.append(lambda: original(*args, **kwargs))

    def _hook_late(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        while self._unhooked:
            self._unhooked.pop(0)()
        return original(*args, **kwargs)

    def _backward(self, original: Callable[..., Any], engine: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._run.active or not self._run.skipping:
            return original(engine, loss, *args, **kwargs)
        if engine.is_gradient_accumulation_boundary() or engine.zero_optimization_partition_gradients():
            self._repeats.expect_reduction(dist.group.WORLD)
        loss = loss / engine.gradient_accumulation_steps() if kwargs.get("scale_wrt_gas", True) else loss
        loss.backward()
        return loss

    def _step(self, original: Callable[..., None], engine: Any, *args: Any, **kwargs: Any) -> None:
        run, optimizer = self._run, self._optimizers.get(engine)
        if not run.active or run.step < 0 or optimizer is None:
            return original(engine, *args, **kwargs)
        if run.skipping:
            with self._updates.stepping(optimizer), _without_step(engine.optimizer):
                original(engine, *args, **kwargs)
        else:
            with wholes.gathered(optimizer.parameters, writes_back=run.compares):
                self._compute_step(engine, optimizer, lambda: original(engine, *args, **kwargs))
        if run.compares and not run.skipping and hasattr(engine.optimizer, "refresh_fp32_params"):
            engine.optimizer.refresh_fp32_params()  # or the next step would undo the weights that were put in
        return None

    def _compute_step(self, engine: Any, optimizer: WholeOptimizer, step: Callable[[], None]) -> None:
        whole_gradient = sys.modules["deepspeed.utils"].safe_get_full_grad
        scale = (engine._get_optimizer_loss_scale() or 1) if engine.fp16_enabled() else 1
        with torch.no_grad():
            for whole in optimizer.parameters:
                gradient = whole_gradient(whole.stands_for())
                whole.grad = None if gradient is None else (gradient / scale).to(whole.device, whole.dtype)
        gradients = [one.grad for one in optimizer.parameters if one.grad is not None]
        if engine.fp16_enabled() and not self._run.aside(lambda: all(one.isfinite().all() for one in gradients)):
            step()
            return self._updates.drop_step()
        with self._updates.stepping(optimizer):
            step()
            for whole in optimizer.parameters:
                wholes.read(whole)
        return None

    def _save(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._partitioned and self._run.watches and not _deepspeed_calls():
            saved = args[0] if args else kwargs.get("obj", kwargs.get("tensors"))
            found = (item for one in dictionaries(saved) for item in one.items() if isinstance(item[1], torch.Tensor))
            empty = [str(key) for key, value in found if value.numel() == 0]
            if name := next((key for key in empty if key.removeprefix("module.") in self._partitioned), ""):
                self._run.note(EmptyWeightEntry(name=name, is_saved=True, site=here()))
        return original(*args, **kwargs)
