"""Where torch's Python layer reports to the trial that is running. Without one, each patch does nothing."""

from __future__ import annotations

import contextlib
import functools
import inspect
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils import checkpoint

from . import draws, dynamo, frames
from .routing import RoutedModel, graph_of

# By repair, the argument of DDP's that carries it out.
_DDP_ARGUMENTS = {
    "find_unused": {"find_unused_parameters": True},
    "static_graph": {"static_graph": True},
    "keep_buffers": {"broadcast_buffers": False},
}


def _patch(owner: type, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` takes the running model and the original, then the method's own arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(*args: Any, **kwargs: Any) -> Any:
        running = RoutedModel.running
        return original(*args, **kwargs) if running is None else replacement(running, original, *args, **kwargs)

    setattr(owner, name, method)


def _forward(model: RoutedModel, original: Callable[..., Any], wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    if model.session.inside_call():
        return original(wrapper, *args, **kwargs)
    with _noting_saved_buffers(model, wrapper):
        return model.route(wrapper, args, kwargs, lambda: original(wrapper, *args, **kwargs))


def _noting_saved_buffers(model: RoutedModel, wrapper: Any) -> Any:
    if not model.settings.provenance or "keep_buffers" not in model.settings.repairs:
        return contextlib.nullcontext()
    names = {id(buffer): name for name, buffer in wrapper.module.named_buffers()}

    def note(saved: torch.Tensor) -> torch.Tensor:
        if (name := names.get(id(saved if saved._base is None else saved._base))) is not None:
            model.session.note("buffer_saved", name, frames.here())
        return saved.detach()

    return torch.autograd.graph.saved_tensors_hooks(note, lambda saved: saved)


def _parallel_apply(model: RoutedModel, original: Callable[..., Any], wrapper: Any, replicas: Any, *rest: Any) -> Any:
    # Replicas that share a card would share their buffers too, as those on cards of their own never do.
    for index, replica in enumerate(replicas):
        for part in replica.modules() if wrapper.device_ids[index] in wrapper.device_ids[:index] else ():
            for name, buffer in list(part.named_buffers(recurse=False)):
                setattr(part, name, buffer.clone())
    return original(wrapper, [model.as_replica(index, replica) for index, replica in enumerate(replicas)], *rest)


def _init_ddp(model: RoutedModel, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    call = inspect.signature(original).bind(*args, **kwargs)
    for repair in model.settings.repairs:
        call.arguments.update(_DDP_ARGUMENTS.get(repair, {}))
    with dynamo.standing_in():
        original(*call.args, **call.kwargs)


def _named_parameters(model: RoutedModel, original: Callable[..., Any], module: Any, *args: Any, **kwargs: Any) -> Any:
    if not getattr(module, "_is_replica", False):
        return original(module, *args, **kwargs)
    if model.settings.provenance:
        model.session.note("parameters_listed", vars(module).get(frames.MODULE_NAME, ""), frames.here())
    return (_former_parameters if "replica_parameters" in model.settings.repairs else original)(module, *args, **kwargs)


def _former_parameters(
    module: Any, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
) -> Iterator[Any]:
    members: Iterator[Any] = module._named_members(
        lambda one: getattr(one, "_former_parameters", {}).items(), prefix, recurse, remove_duplicate
    )
    return members


def _set_attribute(model: RoutedModel, original: Callable[..., Any], module: Any, name: str, value: Any) -> None:
    if model.settings.provenance and model.session.inside_call():
        writer = frames.owner(sys._getframe(2))
        if writer in (frames.Owner.USER, frames.Owner.LIBRARY):
            path = vars(module).get(frames.MODULE_NAME, "")
            model.session.note("state_written", f"{path}.{name}".lstrip("."), frames.here())
    original(module, name, value)


def _check_rnn_input(
    model: RoutedModel, original: Callable[..., Any], rnn: Any, data: torch.Tensor, *rest: Any
) -> None:
    # This check would raise before the engine gets to cast the operator's arguments.
    casts = "cast_dtypes" in model.settings.repairs or model.settings.float64
    original(rnn, data.to(rnn._flat_weights[0].dtype) if casts else data, *rest)


def _flatten(model: RoutedModel, original: Callable[..., Any], rnn: Any) -> None:
    if "no_flattening" not in model.settings.repairs:
        original(rnn)


def _backward(model: RoutedModel, original: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    keeps_graph = any(args[1:3]) or kwargs.get("retain_graph") or kwargs.get("create_graph")
    if not frames.in_script and not keeps_graph and frames.owner(sys._getframe(2)) is not frames.Owner.DPCHECK:
        model.spent |= graph_of([tensor])
    return original(tensor, *args, **kwargs)


def _reenter(model: RoutedModel, original: Callable[..., Any], function: Any, keep_draws: bool, *args: Any) -> Any:
    if model.settings.provenance:
        model.session.note(
            "reentrant_checkpoint", "", frames.line_of_setting("use_reentrant", "gradient_checkpointing")
        )
    if "no_reentry" not in model.settings.repairs:
        return original(function, keep_draws, *args)
    return checkpoint.checkpoint(function, *args, use_reentrant=False, preserve_rng_state=keep_draws)


def install(unseeded: Callable[[], int] = lambda: random.getrandbits(64)) -> None:
    """`unseeded` seeds NumPy's generators where the user does not."""
    _patch(nn.DataParallel, "forward", _forward)
    _patch(nn.DataParallel, "parallel_apply", _parallel_apply)
    _patch(DistributedDataParallel, "forward", _forward)
    _patch(DistributedDataParallel, "__init__", _init_ddp)
    _patch(nn.Module, "named_parameters", _named_parameters)
    _patch(nn.Module, "__setattr__", _set_attribute)
    _patch(nn.RNNBase, "check_input", _check_rnn_input)
    _patch(nn.RNNBase, "flatten_parameters", _flatten)
    _patch(checkpoint.CheckpointFunction, "apply", _reenter)
    _patch(torch.Tensor, "backward", _backward)
    draws.install(unseeded)
    dynamo.leave_undecorated()
    # TorchScript's optimised graphs fuse dropout into kernels that no longer show it.
    internals: Any = torch._C
    internals._jit_set_num_profiled_runs(1 << 30)
