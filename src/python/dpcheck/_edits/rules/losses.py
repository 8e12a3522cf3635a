"""How the shards' losses are weighted."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from .. import idioms
from ..fault import Fault, rule
from ..patch import Patch, fresh, quoted
from ..source import argument, callee, calls, find, keyword, operand, parent, scope, statement, text

_FUNCTIONS = ("cross_entropy", "nll_loss")
_CLASSES = ("CrossEntropyLoss", "NLLLoss")


def _means_over_targets(fault: Fault) -> list[tuple[Any, str, bool]]:
    """Each such call at the finding, with its count of targets, and whether it takes a `reduction` itself."""
    found = []
    for call in find(fault.places[0], ast.Call):
        is_function = callee(call) in _FUNCTIONS
        settings = (
            call
            if is_function
            else fault.definition(call.func)
            if isinstance(call.func, (ast.Name, ast.Attribute))
            else None
        )
        target = argument(call, 1, "target")
        if target is None or settings is None or callee(settings) not in (*_FUNCTIONS, *_CLASSES):
            continue
        reduction = keyword(settings, "reduction")
        if keyword(settings, "weight") or (reduction and getattr(reduction.value, "value", "") != "mean"):
            continue
        ignored = keyword(settings, "ignore_index")
        index = (
            "-100"
            if not ignored
            else text(ignored.value)
            if is_function or not find(ignored, ast.Name)
            else f"{text(call.func)}.ignore_index"
        )
        while callee(target) in ("flatten", "view", "reshape", "contiguous") and isinstance(target.func, ast.Attribute):
            target = target.func.value
        found.append((call, f"({operand(target)} != {index}).sum()", is_function))
    return found


def _mean_count(fault: Fault, patch: Patch, beside: Any, count: str) -> str:
    """The name of a count that is averaged over the ranks, as DDP averages their gradients."""
    name, dist = fresh(beside, "count", "targets_per_rank"), idioms.dist(patch, beside)
    shared = idioms.with_ranks(
        fault, patch, beside, f"{dist}.all_reduce({name})", f"{name} = {name} / {dist}.get_world_size()"
    )
    patch.insert_before(beside, f"{name} = {count}", *shared)
    return name


@rule("loss-weighting")
def divide_by_whole_count(fault: Fault) -> Iterator[Patch]:
    if not fault.has_ranks:
        return
    title = "sum the loss, and divide by the ranks' mean count"
    patch = Patch(title)
    for call, count, is_function in _means_over_targets(fault)[:1]:
        name = _mean_count(fault, patch, call, count)
        if is_function:
            patch.set_keyword(call, "reduction", quoted(call, "sum"))
        is_whole = isinstance(parent(call), ast.stmt)
        patch.surround(
            call, "" if is_whole else "(", ("" if is_function else f" * {count}") + f" / {name}" + ")" * (not is_whole)
        )
    yield patch
    later = [one for one in find(fault.scopes[0], ast.BinOp) if 0 <= one.lineno - fault.places[0].lineno < 4]
    for ratio in [one for one in later if isinstance(one.op, ast.Div) and not isinstance(one.right, ast.Constant)][:1]:
        patch = Patch(title)
        count = text(ratio.right)
        if callee(ratio.right) not in ("sum", "clamp", "clamp_min"):
            count = f"{patch.name(ratio, 'torch')}.tensor(float({count}), device={quoted(ratio, 'cuda')})"
        if callee(ratio.right) or fault.definition(ratio.right) is not None:
            yield patch.replace(ratio.right, _mean_count(fault, patch, ratio, count))


@rule("loss-weighting")
def leave_scaling_to_the_loss(fault: Fault) -> Iterator[Patch]:
    patch = Patch("tell the schedule not to divide the gradients by the number of micro-batches")
    for call in fault.everywhere(ast.Call):
        if callee(call).startswith("Schedule") and keyword(call, "loss_fn"):
            patch.set_keyword(call, "scale_grads", "False")
    yield patch


@rule("loss-weighting")
def undo_the_average(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    backwards = [call.func.value for call in calls(place, "backward") if not call.args]
    loss = backwards[0] if backwards else getattr(place, "value", None)
    if not fault.has_ranks or loss is None or isinstance(loss, ast.Tuple):
        return
    for factor in (one for one in find(fault.scopes[0], ast.BinOp) if "world" in text(one.right).lower()):
        if isinstance(factor.op, (ast.Div, ast.Mult)) and abs(factor.lineno - place.lineno) < 4:
            yield Patch("leave the averaging over the ranks to DDP").replace(factor, text(factor.left))
    patch = Patch("multiply the summed loss by the number of ranks, since DDP averages their gradients")
    world = idioms.world(fault, patch, loss)
    yield patch.replace(loss, f"({text(loss)} * {world})") if backwards else patch.append(loss, f" * {world}")


def _means_of_replicas(fault: Fault) -> list[tuple[Any, Any]]:
    """Each call of the model, with the `.mean()` that is taken of its result, or nothing."""
    found = []
    for call in fault.wrapper_calls():
        names = [text(one) for one in getattr(statement(call), "targets", ())]
        means = [
            one
            for one in calls(scope(call), "mean")
            if not one.args and isinstance(one.func, ast.Attribute) and one.lineno >= call.lineno
        ]
        found.append(
            (call, next((one for one in means if call in find(one, ast.Call) or text(one.func.value) in names), None))
        )
    return found


@rule("loss-weighting")
def return_sum_and_count(fault: Fault) -> Iterator[Patch]:
    terms, callers = _means_over_targets(fault), _means_of_replicas(fault)
    if fault.has_ranks or len(terms) != 1 or not callers or not all(mean for _, mean in callers):
        return
    (call, count, is_function), results = terms[0], find(fault.scopes[0], ast.Return)
    if len(results) != 1 or results[0].value is None or isinstance(results[0].value, (ast.Tuple, ast.Dict)):
        return
    patch = Patch("return the summed loss and its count, and divide their totals after the call")
    patch.set_keyword(call, "reduction", quoted(call, "sum")) if is_function else patch.append(call, f" * {count}")
    patch.surround(results[0].value, "", f", {count}")
    total, counts = fresh(call, "losses", "sums"), fresh(call, "counts")
    for made, mean in callers:
        if mean.func.value is made:
            patch.insert_before(made, f"{total}, {counts} = {text(made)}")
            ratio = f"{total}.sum() / {counts}.sum()"
        else:
            patch.surround(statement(made).targets[0], "", f", {counts}")
            ratio = f"{text(mean.func.value)}.sum() / {counts}.sum()"
        patch.replace(mean, ratio if isinstance(parent(mean), ast.stmt) else f"({ratio})")
    yield patch


@rule("loss-weighting")
def join_replicas_losses(fault: Fault) -> Iterator[Patch]:
    callers = [] if fault.has_ranks else _means_of_replicas(fault)
    patch = Patch("add up the replicas' losses, each of which is a share of the whole")
    for mean in filter(None, (mean for _, mean in callers)):
        patch.replace(mean, f"{text(mean.func.value)}.sum()")
    yield patch
    for method in ("mean", "sum"):
        patch = Patch(f"take the `.{method}()` of the vector of the replicas' losses")
        for made in (statement(call) for call, mean in callers if not mean):
            if isinstance(made, (ast.Assign, ast.Return)) and made.value is not None:
                patch.append(made.value, f".{method}()")
        yield patch
