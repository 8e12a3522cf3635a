"""How the code at some place says its rank, its input and a sum over the ranks."""

from __future__ import annotations

import ast
import re
from typing import Any

from .fault import Fault
from .patch import Patch, fresh, quoted
from .source import (
    ancestors,
    argument,
    block_of,
    callee,
    calls,
    conditions,
    enclosing,
    find,
    parameters,
    parent,
    scope,
    statement,
    text,
)

_RANK_CALLS = ("get_rank", "is_main_process", "is_master")
_PURE_METHODS = (
    *("to", "cuda", "float", "long", "bool", "detach", "contiguous"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "t", "transpose", "permute", "size", "len"),
)
_RANK_NAMES = (
    "rank",
    "local_rank",
    "global_rank",
    "process_index",
    "is_global_zero",
    "is_main_process",
    "master_process",
)


def dist(patch: Patch, beside: ast.AST) -> str:
    return patch.name(beside, "torch.distributed")


def may_run_alone(fault: Fault) -> bool:
    """Without a process group."""
    starts = fault.calls("init_process_group")
    return not starts or any(map(conditions, starts)) or bool(fault.calls("is_initialized"))


def with_ranks(fault: Fault, patch: Patch, beside: ast.AST, *lines: str) -> list[str]:
    """Lines with a collective, to go beside that statement. They need a process group, and every rank in it."""
    patch.is_unsafe |= not on_every_rank(fault, beside)
    if not may_run_alone(fault):
        return list(lines)
    return [f"if {dist(patch, beside)}.is_initialized():", *(f"\t{line}" for line in lines)]


def _or_alone(fault: Fault, patch: Patch, beside: ast.AST, question: str, alone: int) -> str:
    module = dist(patch, beside)
    asked = f"{module}.{question}()"
    return f"({asked} if {module}.is_initialized() else {alone})" if may_run_alone(fault) else asked


def world(fault: Fault, patch: Patch, beside: ast.AST) -> str:
    return _or_alone(fault, patch, beside, "get_world_size", 1)


def _variable_for(beside: Any, is_it: Any) -> str:
    """One that the function or the module has surely set by then."""
    for body in (scope(beside).body, beside.source.tree.body):
        for one in body:
            if not isinstance(one, ast.Assign) or (body is scope(beside).body and one.lineno >= beside.lineno):
                continue
            target, value = one.targets[0], one.value
            are_tuples = isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple)
            for name, given in zip(target.elts, value.elts, strict=False) if are_tuples else [(target, value)]:  # type: ignore[attr-defined]
                if isinstance(name, ast.Name) and is_it(given):
                    return name.id
    return ""


def _reads_variable(node: ast.AST, variable: str) -> bool:
    return callee(node) == "int" and any(one.value == variable for one in find(node, ast.Constant))


def rank(fault: Fault, patch: Patch, beside: Any) -> str:
    if known := _variable_for(beside, lambda value: callee(value) == "get_rank" or _reads_variable(value, "RANK")):
        return known
    starts = calls(scope(beside), "init_process_group")
    if starts and isinstance(given := argument(starts[0], 4, "rank"), ast.Name):
        return given.id
    if starts and starts[0].lineno > beside.lineno:
        return f"int({patch.name(beside, 'os')}.environ.get({quoted(beside, 'RANK')}, 0))"
    return _or_alone(fault, patch, beside, "get_rank", 0)


def local_rank(patch: Patch, beside: Any) -> str:
    if known := _variable_for(beside, lambda value: _reads_variable(value, "LOCAL_RANK")):
        return known
    starts = calls(scope(beside), "init_process_group")
    if (
        starts
        and isinstance(given := argument(starts[0], 4, "rank"), ast.Name)
        and given.id in parameters(scope(beside))
    ):
        return given.id  # as mp.spawn gives it
    return f"int({patch.name(beside, 'os')}.environ[{quoted(beside, 'LOCAL_RANK')}])"


def names_rank(node: ast.AST) -> bool:
    words = [*(one.id for one in find(node, ast.Name)), *(one.attr for one in find(node, ast.Attribute))]
    return any(word.lower() in (*_RANK_NAMES, *_RANK_CALLS) for word in words)


def _parts_ranks(test: ast.AST) -> bool:
    """`local_rank != -1` only asks whether there are ranks."""
    asked = re.sub(r"\w*rank\s*([!=]= *-1|> *-1|>= *0|is\b)", "", text(test).lower())
    return names_rank(test) and not {*_RANK_NAMES, *_RANK_CALLS}.isdisjoint(re.findall(r"\w+", asked))


def rank_guard(node: ast.AST) -> Any:
    """The outermost `if` around it that asks for the rank."""
    guards = [one for one in ancestors(node) if isinstance(one, ast.If) and scope(one) is scope(node)]
    return next((one for one in reversed(guards) if _parts_ranks(one.test)), None)


def on_every_rank(fault: Fault, node: ast.AST) -> bool:
    """No test of the rank stands before it, nor before any call that leads to it."""
    for one in fault.flow.leading_to(node):
        around = [up for up in (one, *ancestors(one)) if isinstance(up, ast.stmt) and scope(parent(up)) is scope(one)]
        earlier = [other for up in around for other in block_of(up) if other.lineno < up.lineno]
        exits = [up for up in earlier if isinstance(up, ast.If) and isinstance(up.body[-1], (ast.Return, ast.Continue))]
        if rank_guard(one) or any(_parts_ranks(up.test) for up in exits):
            return False
    return True


def is_repeatable(node: ast.AST) -> bool:
    """To evaluate it twice draws nothing and consumes nothing."""
    return all(callee(one) in _PURE_METHODS for one in find(node, ast.Call))


def sum_of_number(fault: Fault, patch: Patch, beside: ast.AST, name: str, value: str, mean: bool = False) -> list[str]:
    """Lines that leave in `name` the ranks' sum of a number or a scalar tensor."""
    torch, module = patch.name(beside, "torch"), dist(patch, beside)
    held = fresh(beside, "shared", "of_all_ranks")
    lines = [
        f"{held} = {torch}.tensor(float({value}), dtype={torch}.float64, device={quoted(beside, 'cuda')})",
        f"{module}.all_reduce({held})",
        f"{name} = {held}.item()" + f" / {module}.get_world_size()" * mean,
    ]
    return [f"{name} = {value}"] * (name != value and may_run_alone(fault)) + with_ranks(fault, patch, beside, *lines)


def tensor_parameters(function: Any) -> list[str]:
    """Those that it surely uses as tensors come first, and none that it gives another value."""
    sure, used = [], []
    for name in find(function, ast.Name):
        above = parent(name)
        if (isinstance(above, ast.Attribute) and above.attr in ("size", "shape", "device", "dtype")) or (
            isinstance(above, ast.Call)
            and name in above.args[:1]
            and (text(above.func).startswith("self.") or "pack" in callee(above))
        ):
            sure.append(name.id)
        elif (
            isinstance(above, (ast.BinOp, ast.Attribute, ast.Subscript)) and getattr(function, "name", "") == "forward"
        ):
            used.append(name.id)
    own = parameters(function)
    return [name for name in own if name in sure] or [name for name in own if name in used]


def own_device(node: ast.AST) -> str:
    """The device of the replica that runs this, or nothing."""
    function = scope(node)
    if inputs := tensor_parameters(function):
        return f"{inputs[0]}.device"
    for layer in calls(enclosing(node, ast.ClassDef), "Embedding", "Linear", "Conv1d", "Conv2d"):
        own = statement(layer)
        if isinstance(own, ast.Assign) and own.value is layer and text(own.targets[0]).startswith("self."):
            return f"{text(own.targets[0])}.weight.device"
    return ""
