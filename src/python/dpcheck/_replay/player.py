"""Makes a script's calls and backward passes again, on the model of one trial."""

from __future__ import annotations

import ast
import contextlib
import functools
import json
import operator
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

from .._adapter.model import Model
from .._adapter.values import Call
from .._capture import snapshot
from .._capture.switches import switches
from .._live.leaves import map_leaves, tensors
from .recording import Event

Place = Callable[[torch.device], torch.device]


@functools.cache
def _caller_at(file: str, line: int, function: str) -> Any:
    tree = ast.parse("lambda work, /, *args, **kwargs: work(*args, **kwargs)", mode="eval")
    caller = eval(compile(ast.increment_lineno(tree, line - 1), file, "eval"), {})
    names = {"co_name": function} | ({"co_qualname": function} if hasattr(caller.__code__, "co_qualname") else {})
    caller.__code__ = caller.__code__.replace(**names)
    return caller


def _at(event: Event) -> Any:
    """Calls its first argument from a frame that has the script's own file and line, so that findings name them."""
    return _caller_at(*(event["site"] or (__file__, 1, ""))[:3])


def on_cpu(_: torch.device) -> torch.device:
    return torch.device("cpu")


class Player:
    def __init__(self, folder: str, model: Model, place: Place, script_on_gpu: bool) -> None:
        self._folder, self._model, self._place, self._script_on_gpu = folder, model, place, script_on_gpu

    def _prepare(self, event: Event) -> None:
        module = self._model.module
        for part in module.modules():
            # Whatever the script does about it, no history reaches from one step into the next.
            for name, value in vars(part).items():
                if isinstance(value, (torch.Tensor, tuple)) and not name.startswith("_"):
                    vars(part)[name] = map_leaves(value, lambda _, one: one.detach() if _has_history(one) else one)
        if event["changes"] is not None:
            path = os.path.join(self._folder, event["changes"])
            changes = self._model.session.aside(lambda: snapshot.load(path, self._place, module))
            for (path, name), value in changes.items():
                wide = isinstance(value, nn.Module) and self._model.settings.float64
                setattr(module.get_submodule(path), name, value.double() if wide else value)
        switched = json.loads(event["switched"])
        for key, (space, name) in switches(module).items() if switched else ():
            space[name] = switched.get(key, space[name])
        for path, part in module.named_modules():
            part.training = path not in event["evaluating"]
        for name, parameter in module.named_parameters():
            parameter.requires_grad = name not in event["frozen"]

    def _placed(self, event: Event, call: Call) -> Call:
        """Batches are kept on the CPU, and each tensor goes back to where the script had it."""

        def put(path: str, leaf: Any) -> Any:
            if isinstance(leaf, nn.Module):
                return leaf.to(self._model.device)
            if isinstance(leaf, torch.device):
                return self._place(leaf)
            if not isinstance(leaf, torch.Tensor):
                return leaf
            leaf = leaf.detach().requires_grad_() if leaf.requires_grad else leaf
            # A derived batch may have more items in a list than the script's had.
            index = event["devices"].get(path, None if path in known else event["devices"].get(_first_of_list(path)))
            if index is not None:
                return leaf.to(self._place(torch.device("cuda", index)))
            return leaf if self._script_on_gpu or event["direct"] is None else leaf.to(self._model.device)

        known = event["paths"]
        placed: Call = map_leaves(call, put)
        return placed

    def call(self, event: Event, call: Call, synchronised: bool) -> Any:
        self._prepare(event)
        model, call = self._model, self._placed(event, call)
        way = model.scenario.entry if event["direct"] is None else event["direct"]
        callee = operator.attrgetter(way)(model.module) if way else model.module
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.set_grad_enabled(event["gradients"]))
            if event["autocast"]:
                stack.enter_context(torch.autocast("cuda", getattr(torch, event["autocast"])))
            if not synchronised:
                stack.enter_context(model.wrapped.no_sync())
            return _at(event)(callee if way or event["direct"] == "" else model.wrapped, *call.args, **call.kwargs)

    def backward(self, event: Event, outputs: dict[int, Any], arrived: Any) -> None:
        """`arrived` has the gradients that the script's loss gave. Where they do not fit, fixed weights stand in."""
        terms = []
        for number, output in outputs.items():
            used = event.get("used", {}).get(number)
            for path, tensor in tensors(output).items():
                if not tensor.requires_grad or (used is not None and path not in used):
                    continue
                gradient = arrived.get((number, path))
                if gradient is not None and gradient.shape == tensor.shape:
                    terms.append((tensor, gradient.to(tensor)))
                elif (loss := self._model.session.weigh(tensor)) is not None:
                    terms.append((loss, torch.ones_like(loss)))
        parameters = dict(self._model.module.named_parameters())
        for name in event.get("outside", ()):
            if name in parameters and parameters[name].requires_grad:
                terms.append((parameters[name], torch.zeros_like(parameters[name])))
        if terms:
            _at(event)(torch.autograd.backward, *zip(*terms, strict=True))

    def average_gradients(self) -> None:
        for parameter in self._model.module.parameters() if dist.get_world_size() > 1 else ():
            if parameter.requires_grad:
                total = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
                dist.all_reduce(total)
                parameter.grad = total / dist.get_world_size()


def _has_history(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.grad_fn is not None


def _first_of_list(path: str) -> str:
    return path.rpartition("/")[0] + "/0"
