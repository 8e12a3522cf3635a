"""Where torch's Python layer reports to the trial that is running. Without one, each patch does nothing."""

from __future__ import annotations

import contextlib
import inspect
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import checkpoint

from .._schema import Repair
from .._torch_names import Hook
from . import draws, dynamo, frames
from .routing import RoutedModel, graph_of

_CALLER = 3  # frames above a replacement
# By repair, the argument of DDP's that carries it out.
_DDP_ARGUMENTS = {
    Repair.FIND_UNUSED: {"find_unused_parameters": True},
    Repair.STATIC_GRAPH: {"static_graph": True},
    Repair.KEEP_BUFFERS: {"broadcast_buffers": False},
}


def _hook(hook: Hook, replacement: Callable[..., Any]) -> None:
    """`replacement` takes the running model and the original, then the method's own arguments."""

    def method(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        running = RoutedModel.running
        return original(*args, **kwargs) if running is None else replacement(running, original, *args, **kwargs)

    hook.wrap(method)


def _forward(model: RoutedModel, original: Callable[..., Any], wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    if model.session.inside_call():
        return original(wrapper, *args, **kwargs)
    with _noting_saved_buffers(model, wrapper):
        return model.route(wrapper, args, kwargs, lambda: original(wrapper, *args, **kwargs))


def _noting_saved_buffers(model: RoutedModel, wrapper: Any) -> Any:
    if not model.settings.provenance or Repair.KEEP_BUFFERS not in model.settings.repairs:
        return contextlib.nullcontext()
    names = {id(buffer): name for name, buffer in wrapper.module.named_buffers()}

    def see(saved: torch.Tensor) -> torch.Tensor:
        if (name := names.get(id(saved if saved._base is None else saved._base))) is not None:
            model.session.note("buffer_saved", name, frames.here())
        return saved.detach()

    return torch.autograd.graph.saved_tensors_hooks(see, lambda saved: saved)


def _parallel_apply(model: RoutedModel, original: Callable[..., Any], wrapper: Any, replicas: Any, *rest: Any) -> Any:
    # Replicas that share a card would share their buffers too, as those on cards of their own never do.
    for index, replica in enumerate(replicas):
        for part in replica.modules() if wrapper.device_ids[index] in wrapper.device_ids[:index] else ():
            for name, buffer in list(part.named_buffers(recurse=False)):
                setattr(part, name, buffer.clone())
    return original(wrapper, [model.as_replica(index, replica) for index, replica in enumerate(replicas)], *rest)


def _init_ddp(model: RoutedModel, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    call = inspect.signature(original).bind(*args, **kwargs)
    for repair, arguments in _DDP_ARGUMENTS.items():
        call.arguments.update(arguments if repair in model.settings.repairs else {})
    with dynamo.standing_in():
        original(*call.args, **call.kwargs)


def _named_parameters(model: RoutedModel, original: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
    if not getattr(module, "_is_replica", False):
        return original(module, *args, **kwargs)
    if model.settings.provenance:
        model.session.note("parameters_listed", vars(module).get(frames.MODULE_NAME, ""), frames.here())
    return (_former_parameters if Repair.REPLICA_PARAMETERS in model.settings.repairs else original)(
        module, *args, **kwargs
    )


def _former_parameters(
    module: Any, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
) -> Iterator[Any]:
    members: Iterator[Any] = module._named_members(
        lambda one: getattr(one, "_former_parameters", {}).items(), prefix, recurse, remove_duplicate
    )
    return members


def _set_attribute(model: RoutedModel, original: Callable[..., Any], module: Any, name: str, value: Any) -> None:
    if model.settings.provenance and model.session.inside_call():
        writer = frames.owner(sys._getframe(_CALLER))
        if writer in (frames.Owner.USER, frames.Owner.LIBRARY):
            path = vars(module).get(frames.MODULE_NAME, "")
            model.session.note("state_written", f"{path}.{name}".lstrip("."), frames.here())
    original(module, name, value)


def _check_rnn_input(
    model: RoutedModel, original: Callable[..., Any], rnn: Any, data: torch.Tensor, *rest: Any
) -> None:
    # This check would raise before the engine gets to cast the operator's arguments.
    casts = Repair.CAST_DTYPES in model.settings.repairs or model.settings.float64
    original(rnn, data.to(rnn._flat_weights[0].dtype) if casts else data, *rest)


def _flatten(model: RoutedModel, original: Callable[..., Any], rnn: Any) -> None:
    if Repair.NO_FLATTENING not in model.settings.repairs:
        original(rnn)


def _backward(model: RoutedModel, original: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    keeps_graph = any(args[1:3]) or kwargs.get("retain_graph") or kwargs.get("create_graph")
    if not frames.in_script and not keeps_graph and frames.owner(sys._getframe(_CALLER)) is not frames.Owner.DPCHECK:
        model.spent |= graph_of([tensor])
    return original(tensor, *args, **kwargs)


def _reenter(model: RoutedModel, original: Callable[..., Any], function: Any, keep_draws: bool, *args: Any) -> Any:
    if model.settings.provenance:
        model.session.note(
            "reentrant_checkpoint", "", frames.line_of_setting("use_reentrant", "gradient_checkpointing")
        )
    if Repair.NO_REENTRY not in model.settings.repairs:
        return original(function, keep_draws, *args)
    return checkpoint.checkpoint(function, *args, use_reentrant=False, preserve_rng_state=keep_draws)


def install(unseeded: Callable[[], int] = lambda: random.getrandbits(64)) -> None:
    """`unseeded` seeds NumPy's generators where the user does not."""
    _hook(Hook.DP_FORWARD, _forward)
    _hook(Hook.DP_APPLY, _parallel_apply)
    _hook(Hook.DDP_FORWARD, _forward)
    _hook(Hook.DDP_BUILD, _init_ddp)
    _hook(Hook.NAMED_PARAMETERS, _named_parameters)
    _hook(Hook.MODULE_SET, _set_attribute)
    _hook(Hook.RNN_CHECK_INPUT, _check_rnn_input)
    _hook(Hook.RNN_FLATTEN, _flatten)
    _hook(Hook.CHECKPOINT, _reenter)
    _hook(Hook.TENSOR_BACKWARD, _backward)
    draws.install(unseeded)
    dynamo.leave_undecorated()
    # TorchScript's optimised graphs fuse dropout into kernels that no longer show it.
    internals: Any = torch._C
    internals._jit_set_num_profiled_runs(1 << 30)
