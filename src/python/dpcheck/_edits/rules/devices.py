"""Tensors that lie on another device, or have another dtype, than the code that uses them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from .. import idioms
from ..fault import Fault, rule
from ..patch import Patch, quoted
from ..source import (
    argument,
    assignments,
    callee,
    calls,
    enclosing,
    find,
    full_name,
    keyword,
    parameters,
    parent,
    scope,
    statement,
    text,
)

_STRAYS = ("tensor-left-on-cpu", "tensor-on-other-gpu")
_FACTORIES = (
    "zeros",
    "ones",
    "empty",
    "full",
    "arange",
    "linspace",
    "eye",
    "tensor",
    "as_tensor",
    "rand",
    "randn",
    "randint",
)
_ON_CPU_ONLY = ("from_numpy", "Tensor", "FloatTensor", "LongTensor")


def _is_torchs(call: Any, names: tuple[str, ...]) -> bool:
    return full_name(call.func) in (f"torch.{name}" for name in names)


def _is_fixed(device: ast.AST) -> bool:
    """It comes from no tensor, and from no argument."""
    names = {one.id for one in find(device, ast.Name)}
    from_tensor = isinstance(device, ast.Attribute) and device.attr == "device" and text(device.value) != "self"
    return not from_tensor and names.isdisjoint(parameters(scope(device)))


def _moves(root: Any) -> list[Any]:
    to_fixed = [
        one
        for one in calls(root, "to")
        if len(one.args) == 1 and _is_fixed(one.args[0]) and "torch.f" not in text(one.args[0])
    ]
    return [one for one in (*calls(root, "cuda"), *to_fixed) if isinstance(one.func, ast.Attribute)]


def _methods_at(fault: Fault) -> list[Any]:
    return [one for one in fault.scopes if isinstance(parent(one), ast.ClassDef) and one.name != "__init__"]


def _variables_at(place: Any, first: str) -> list[str]:
    function = scope(place)
    local = {
        *parameters(function),
        *(one.id for one in find(function, ast.Name) if isinstance(one.ctx, ast.Store) and one.lineno < place.lineno),
    }
    used = [
        one.id for one in find(place, ast.Name) if one.id in local and getattr(parent(one), "func", None) is not one
    ]
    return sorted(dict.fromkeys(used), key=lambda name: name != first)


@rule("lengths-on-gpu")
def lengths_to_cpu(fault: Fault) -> Iterator[Patch]:
    patch = Patch("call `.cpu()` on the lengths inside forward, since the wrapper moves them to the GPU")
    for call in fault.calls_here("pack_padded_sequence"):
        if (lengths := argument(call, 1, "lengths")) is not None and callee(lengths) != "cpu":
            patch.append(lengths, ".cpu()")
    for call in fault.calls_here("numpy"):
        patch.append(call.func.value, ".cpu()")
    for name in find(fault.places[0], ast.Name):
        if name.id == fault.subject and full_name(getattr(parent(name), "func", name)).startswith("numpy."):
            patch.append(name, ".cpu()")
    yield patch


@rule(*_STRAYS)
def load_to_own_device(fault: Fault) -> Iterator[Patch]:
    patch = Patch("give `torch.load` a `map_location`")
    for call in calls(fault.places[0], "load"):
        if full_name(call.func) == "torch.load" and argument(call, 1, "map_location") is None:
            patch.add_argument(call, f"map_location={quoted(call, 'cpu')}")
    yield patch


@rule("tensor-on-other-gpu")
def set_device(fault: Fault) -> Iterator[Patch]:
    for start in fault.calls("init_process_group")[:1] if fault.has_ranks else ():
        patch = Patch("make the rank's own GPU the current one, before anything uses a GPU")
        choices = fault.calls("set_device")
        if not choices or choices[0].lineno > fault.places[0].lineno:
            yield patch.insert_after(
                start, f"{patch.name(start, 'torch.cuda')}.set_device({idioms.local_rank(patch, start)})"
            )


@rule(*_STRAYS)
def attribute_to_buffer(fault: Fault) -> Iterator[Patch]:
    patch = Patch("register the tensor as a buffer, so that it moves with the model")
    for place in fault.places:
        used = {text(one) for one in find(place, ast.Attribute) if text(one.value) == "self"}
        for given in (one for name in used for one in assignments(enclosing(place, ast.ClassDef), name)):
            makes_tensor = any(_is_torchs(call, (*_FACTORIES, *_ON_CPU_ONLY)) for call in find(given.value, ast.Call))
            name = text(given.targets[0]).removeprefix("self.")
            is_meant = makes_tensor or name == fault.subject.rpartition(".")[2]
            if is_meant and scope(given).name == "__init__" and callee(given.value) != "Parameter":
                value = given.value.func.value if given.value in _moves(given.value) else given.value  # type: ignore[attr-defined]
                patch.replace(given, f"self.register_buffer({quoted(given, name)}, {text(value)}, persistent=False)")
    yield patch


@rule(*_STRAYS)
def make_on_input_device(fault: Fault) -> Iterator[Patch]:
    patch = Patch("make the tensor on the device of the replica's own input")
    for function in _methods_at(fault):
        if not (device := idioms.own_device(function)):
            continue
        moves = _moves(function)
        for move in moves:
            patch.replace(move, f"{text(move.func.value)}.to({device})")
        for call in find(function, ast.Call):
            if any(call in find(move, ast.Call) for move in moves) or callee(enclosing(call, ast.Call)) in (
                "to",
                "type_as",
            ):
                continue
            given = keyword(call, "device")
            if _is_torchs(call, _FACTORIES) and (given is None or _is_fixed(given.value)):
                patch.set_keyword(call, "device", device)
            elif _is_torchs(call, _ON_CPU_ONLY):
                patch.append(call, f".to({device})")
    yield patch


@rule("tensor-on-other-gpu")
def unbind_method(fault: Fault) -> Iterator[Patch]:
    owner = enclosing(fault.places[0], ast.ClassDef)
    methods = {f"self.{one.name}" for one in find(owner, ast.FunctionDef)}
    patch = Patch("store the method without its `self`, so that each replica calls it on itself")
    for given in find(owner, ast.Assign):
        values = [given.value.body, given.value.orelse] if isinstance(given.value, ast.IfExp) else [given.value]
        if not all(text(one) in methods for one in values):
            continue
        for one in values:
            patch.replace(one.value, "type(self)")  # type: ignore[attr-defined]
        for call in find(owner, ast.Call):
            if text(call.func) == text(given.targets[0]):
                patch.surround(call.args[0], "self, ", "") if call.args else patch.add_argument(call, "self")
    yield patch


@rule("tensor-on-other-gpu")
def own_gpu_for_literal(fault: Fault) -> Iterator[Patch]:
    patch = Patch("use the rank's own GPU in place of a fixed one")
    for literal in fault.everywhere(ast.Constant) if fault.has_ranks else ():
        is_index = literal.value == 0 and callee(parent(literal)) in ("cuda", "to", "set_device")
        is_index |= literal.value == 0 and getattr(parent(parent(literal)), "arg", "") == "device_ids"
        if literal.value != "cuda:0" and not is_index:
            continue
        function = scope(literal)
        in_wrap = not fault.is_script and getattr(function, "name", "") == "wrap" and len(parameters(function)) > 2
        index = f"{parameters(function)[2]}[0]" if in_wrap else idioms.local_rank(patch, literal)
        is_plain = is_index or callee(parent(literal)) in ("to", "device")
        patch.replace(
            literal, index if is_plain else f"{patch.name(literal, 'torch.device')}({quoted(literal, 'cuda')}, {index})"
        )
    yield patch


@rule(*_STRAYS)
def move_operand(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    names = _variables_at(place, fault.subject)
    for name in names[:2]:
        for other in [one for one in names if one != name][:1]:
            patch = Patch(f"move `{name}` to the device of `{other}`")
            yield patch.insert_before(place, f"{name} = {name}.to({other}.device)")


@rule("replica-parameters-empty")
def device_from_input(fault: Fault) -> Iterator[Patch]:
    patch = Patch("take the device and the dtype from the input, since a replica lists no parameters")
    for call in fault.calls_here("next"):
        for name in idioms.tensor_parameters(scope(call))[:1] if calls(call, "parameters") else ():
            patch.replace(call, name)
    yield patch


@rule("dtype-mismatch")
def convert(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    for name in _variables_at(place, fault.subject)[:2] if fault.subject or not fault.calls("autocast") else ():
        for method in ("float", "long"):
            patch = Patch(f"convert `{name}` with `.{method}()`")
            for use in find(place, ast.Name):
                if use.id == name and isinstance(use.ctx, ast.Load):
                    patch.append(use, f".{method}()")
            yield patch


@rule("dtype-mismatch")
def autocast_in_forward(fault: Fault) -> Iterator[Patch]:
    for context in [one for one in fault.calls("autocast") if "bfloat16" in text(one)][:1]:
        for forward in fault.forwards():
            patch = Patch("enter autocast inside forward, since replicas do not inherit its dtype")
            torch = patch.name(forward, "torch")
            yield patch.insert_before(forward, f"@{torch}.autocast({quoted(context, 'cuda')}, {torch}.bfloat16)")


@rule("cudnn-restriction")
def suit_cudnn(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    patch = Patch("make the initial state contiguous")
    for call in find(place, ast.Call):
        state = argument(call, 1, "hx") if text(call.func).startswith("self.") else None
        for part in getattr(state, "elts", [state] if state else []):
            patch.append(part, ".contiguous()")
    yield patch
    patch = Patch("run this layer without cuDNN")
    yield patch.put_under(statement(place), f"with {patch.name(place, 'torch.backends')}.cudnn.flags(enabled=False):")
