"""How the code at some place says its rank, its input and a sum over the ranks."""

from __future__ import annotations

import ast
from typing import Any

from .fault import Fault
from .patch import Patch, fresh, quoted
from .source import ancestors, argument, callee, calls, enclosing, find, parameters, parent, scope, statement, text

_RANK_CALLS = ("get_rank", "is_main_process", "is_master")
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
    conditions = [one for start in starts for one in ancestors(start) if isinstance(one, ast.If)]
    return (
        not starts or any("__name__" not in text(one.test) for one in conditions) or bool(fault.calls("is_initialized"))
    )


def with_ranks(fault: Fault, patch: Patch, beside: ast.AST, *lines: str) -> list[str]:
    """Lines that need a process group."""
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


def rank_guard(node: ast.AST) -> Any:
    """The outermost `if` around it that asks for the rank."""
    guards = [one for one in ancestors(node) if isinstance(one, ast.If) and scope(one) is scope(node)]
    return next((one for one in reversed(guards) if names_rank(one.test)), None)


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
