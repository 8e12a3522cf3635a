"""How the shards' losses are weighted."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from .. import idioms
from ..fault import Fault, rule
from ..patch import Patch, fresh, quoted
from ..source import (
    argument,
    callee,
    calls,
    calls_among,
    find,
    head,
    keyword,
    operand,
    parent,
    receiver,
    scope,
    statement,
    text,
)

_FUNCTIONS = ("cross_entropy", "nll_loss")
_CLASSES = ("CrossEntropyLoss", "NLLLoss")


def _means_over_targets(fault: Fault) -> list[tuple[Any, str, bool]]:
    """Each such call at the finding, with its count of targets, and whether it takes a `reduction` itself."""
    found = []
    for call in calls_among(head(fault.places[0])):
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
        has_weights = keyword(settings, "weight") or len(settings.args) > (2 if is_function else 0)
        if has_weights or (reduction and getattr(reduction.value, "value", "") != "mean"):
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
        if idioms.is_repeatable(target):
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


def _scalings(fault: Fault) -> list[Any]:
    """The arithmetic close to the finding's line that feeds it, or is done to its result."""
    place = fault.places[0]
    close = [one for one in find(fault.scopes[0], ast.BinOp) if abs(one.lineno - place.lineno) < 4]
    return [one for one in close if one in fault.feeding or {*head(place)} & {*fault.flow.feeding(one.left)}]


@rule("loss-weighting")
def stop_trainers_scaling(fault: Fault) -> Iterator[Patch]:
    made = (call for place in fault.places for call in calls_among(head(place)) if callee(call).endswith("Trainer"))
    for call in made:
        if isinstance(model := argument(call, 0, "model"), (ast.Name, ast.Attribute)):
            patch = Patch("tell Trainer that the model's loss is a mean over its own rows")
            yield patch.insert_before(statement(call), f"{text(model)}.accepts_loss_kwargs = False")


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
    later = [one for one in _scalings(fault) if one.lineno >= fault.places[0].lineno]
    for ratio in [one for one in later if isinstance(one.op, ast.Div) and not isinstance(one.right, ast.Constant)][:1]:
        patch = Patch(title)
        count = text(ratio.right)
        if callee(ratio.right) not in ("sum", "clamp", "clamp_min"):
            count = f"{patch.name(ratio, 'torch')}.tensor(float({count}), device={quoted(ratio, 'cuda')})"
        if callee(ratio.right) or any(not isinstance(one, ast.arg) for one in fault.flow.values(ratio.right)):
            yield patch.replace(ratio.right, _mean_count(fault, patch, ratio, count))


@rule("loss-weighting")
def leave_scaling_to_the_loss(fault: Fault) -> Iterator[Patch]:
    schedules = [one for one in fault.calls() if callee(one).startswith("Schedule") and keyword(one, "loss_fn")]
    for call in [one for one in schedules if one in fault.feeding] or schedules:
        patch = Patch("tell the schedule not to divide the gradients by the number of micro-batches")
        yield patch.set_keyword(call, "scale_grads", "False")


@rule("loss-weighting")
def undo_the_average(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    backwards = [receiver(call) for call in calls_among(head(place), "backward") if not call.args]
    loss = backwards[0] if backwards else getattr(place, "value", None)
    if not fault.has_ranks or loss is None or isinstance(loss, ast.Tuple):
        return
    for factor in (one for one in _scalings(fault) if "world" in text(one.right).lower()):
        if isinstance(factor.op, (ast.Div, ast.Mult)):
            yield Patch("leave the averaging over the ranks to DDP").replace(factor, text(factor.left))
    patch = Patch("multiply the summed loss by the number of ranks, since DDP averages their gradients")
    world = idioms.world(fault, patch, loss)
    yield patch.replace(loss, f"({text(loss)} * {world})") if backwards else patch.append(loss, f" * {world}")


def _means_of_replicas(fault: Fault, model_calls: list[Any]) -> list[tuple[Any, Any]]:
    """Each of these calls, with the `.mean()` that is taken of its result, or nothing."""
    found = []
    for call in model_calls:
        means = [one for one in calls(scope(call), "mean") if not one.args and receiver(one)]
        found.append((call, next((one for one in means if _is_result(fault, receiver(one), call)), None)))
    return found


def _is_result(fault: Fault, value: Any, call: Any) -> bool:
    """Or a field of it."""
    origins = fault.flow.origins(value)
    return call in origins or any(
        call in fault.flow.origins(one.value) for one in origins if isinstance(one, ast.Attribute)
    )


@rule("loss-weighting")
def return_sum_and_count(fault: Fault) -> Iterator[Patch]:
    if fault.has_ranks or getattr(fault.scopes[0], "name", "") != "forward":
        return
    terms, callers = _means_over_targets(fault), _means_of_replicas(fault, fault.callers(fault.scopes[0]))
    if len(terms) != 1 or not callers or not all(mean for _, mean in callers):
        return
    (call, count, is_function), results = terms[0], find(fault.scopes[0], ast.Return)
    if len(results) != 1 or results[0].value is None or isinstance(results[0].value, (ast.Tuple, ast.Dict)):
        return
    # Another term beside it would be divided by the count as well.
    if any(
        isinstance(one, ast.BinOp) and call in fault.flow.feeding(one) and isinstance(one.op, (ast.Add, ast.Sub))
        for one in fault.flow.feeding(results[0].value)
    ):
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
    for call, mean in [] if fault.has_ranks else _means_of_replicas(fault, fault.model_calls[:2]):
        if mean:
            patch = Patch("add up the replicas' losses, each of which is a share of the whole")
            yield patch.replace(mean, f"{operand(receiver(mean))}.sum()")
        elif isinstance(made := statement(call), (ast.Assign, ast.Return)) and made.value is not None:
            for method in ("mean", "sum"):
                patch = Patch(f"take the `.{method}()` of the vector of the replicas' losses")
                yield patch.append(made.value, f".{method}()")
