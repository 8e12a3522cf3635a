"""Collectives that are missing, pass no gradient, or are not made by every rank."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from .. import idioms
from ..fault import Fault, rule
from ..patch import Patch, fresh, quoted
from ..source import ancestors, argument, assignments, callee, calls, enclosing, find, parent, scope, statement, text

_DIFFERENTIABLE = "torch.distributed.nn.functional."


@rule("collective-without-gradient")
def differentiable_collective(fault: Fault) -> Iterator[Patch]:
    patch = Patch("use the collective of `torch.distributed.nn.functional`, whose backward sums the gradients")
    for call in fault.calls_here("all_gather", "all_gather_into_tensor", "all_reduce"):
        if not isinstance(parent(call), ast.Expr) or not call.args:
            continue
        result, options = text(call.args[0]), [text(one) for one in call.keywords if one.arg != "async_op"]
        if callee(call) == "all_reduce":
            given = ", ".join([*map(text, call.args), *options])
            patch.replace(call, f"{result} = {patch.name(call, _DIFFERENTIABLE + 'all_reduce')}({given})")
            continue
        own = argument(call, 1, "tensor")
        own = own.func.value if callee(own) == "detach" else own
        gathered = f"{patch.name(call, _DIFFERENTIABLE + 'all_gather')}({', '.join([text(own), *options])})"
        if callee(call) == "all_gather_into_tensor":
            gathered = f"{patch.name(call, 'torch')}.cat({gathered})"
        patch.replace(call, f"{result} = {gathered}")
        for room in [one for one in assignments(scope(call), result) if one.lineno < call.lineno][-1:]:
            patch.remove(room)
        for later in find(scope(call), ast.Assign):
            if isinstance(target := later.targets[0], ast.Subscript) and text(target.value) == result:
                patch.remove(later)
    yield patch


@rule("rows-interact")
def gather_rows(fault: Fault) -> Iterator[Patch]:
    function, place = fault.scopes[0], fault.places[0]
    products = [one for one in find(function, ast.BinOp) if isinstance(one.op, ast.MatMult)]
    products += calls(function, "matmul", "mm", "einsum", "cdist")
    for product in [one for one in products if one.lineno <= place.end_lineno][-1:] if fault.has_ranks else ():
        patch = Patch("gather the rows of all ranks first, with a gather that passes gradients")
        known = {one.id for one in find(function, ast.Name) if isinstance(one.ctx, ast.Store)} | {
            one.arg for one in find(function, ast.arg)
        }
        sides = [product.left, product.right] if isinstance(product, ast.BinOp) else product.args
        names = dict.fromkeys(one.id for side in sides for one in find(side, ast.Name)[-1:] if one.id in known)
        torch, gather = patch.name(product, "torch"), patch.name(product, _DIFFERENTIABLE + "all_gather")
        lines = [f"{name} = {torch}.cat({gather}({name}))" for name in names]
        yield patch.insert_before(product, *idioms.with_ranks(fault, patch, product, *lines) if lines else ())


@rule("replica-state-lost", "rows-interact")
def reduce_statistic(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    block = [
        one for one in find(parent(place), ast.Expr) if parent(one) is parent(place) and text(one).startswith("self.")
    ]
    updates = [call for one in block for call in calls(one, "add_", "lerp_", "copy_") if call.args]
    for mean in (
        sorted((False, True), key=lambda one: one != any(calls(call, "mean") for call in updates))
        if fault.has_ranks and updates
        else ()
    ):
        patch = Patch("reduce the statistic over the ranks before the update, so that all write the same")
        dist, names = idioms.dist(patch, place), []
        hoisted: list[str] = []
        for call in updates:
            name = text(call.args[0])
            if not isinstance(call.args[0], ast.Name):
                hoisted.append(f"{(name := fresh(call, 'statistic') + '_' * len(hoisted))} = {text(call.args[0])}")
                patch.replace(call.args[0], name)
            names.append(name)
        lines = [f"{dist}.all_reduce({name}{f', {dist}.ReduceOp.AVG' * mean})" for name in names]
        yield patch.insert_before(updates[0], *hoisted, *idioms.with_ranks(fault, patch, place, *lines))


@rule("ranks-out-of-sync")
def share_schedulers_metric(fault: Fault) -> Iterator[Patch]:
    for call in [one for one in calls(fault.places[0], "step") if one.args][:1]:
        patch, name = Patch("give the scheduler the mean of the ranks' metrics"), fresh(call, "metric", "mean_metric")
        lines = idioms.sum_of_number(fault, patch, call, name, text(call.args[0]), mean=True)
        yield patch.insert_before(call, *lines).replace(call.args[0], name)


@rule("metric-mismatch")
def log_with_sync(fault: Fault) -> Iterator[Patch]:
    patch = Patch("log with `sync_dist=True`")
    for call in fault.calls("log", "log_dict"):
        method = getattr(scope(call), "name", "")
        if text(call.func).startswith("self.log") and ("validation" in method or "test" in method):
            patch.set_keyword(call, "sync_dist", "True")
    yield patch


def _before_guard(node: Any) -> Any:
    return idioms.rank_guard(node) or statement(node)


@rule("metric-mismatch")
def reduce_metric(fault: Fault) -> Iterator[Patch]:
    in_scopes = [one for function in fault.scopes for one in find(function, ast.BinOp) if isinstance(one.op, ast.Div)]
    evaluation = max(place.lineno for place in fault.places[1:] or fault.places)
    for ratio in sorted(
        in_scopes,
        key=lambda one: (statement(one) not in fault.places, one.lineno < evaluation, abs(one.lineno - evaluation)),
    )[:2]:
        names = [one.id for one in (ratio.left, ratio.right) if isinstance(one, ast.Name)]
        if not isinstance(ratio.left, ast.Name):
            continue
        patch = Patch("sum the totals over the ranks before dividing")
        is_own_count = len(names) == 1 and "dataset" not in text(ratio.right)
        lines = [line for name in names for line in idioms.sum_of_number(fault, patch, ratio, name, name, is_own_count)]
        yield patch.insert_before(_before_guard(ratio), *lines)
    place = fault.places[0]
    stored = {
        one.id
        for one in find(scope(place), ast.Name)
        if isinstance(one.ctx, ast.Store) and isinstance(statement(one), ast.Assign)
    }
    for name in [
        *dict.fromkeys(
            one.id for one in reversed(find(place, ast.Name)) if one.id in stored and isinstance(one.ctx, ast.Load)
        )
    ][:2]:
        patch = Patch(f"average `{name}` over the ranks")
        yield patch.insert_before(_before_guard(place), *idioms.sum_of_number(fault, patch, place, name, name, True))


@rule("collective-mismatch", "hang")
def decide_together(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    loop = enclosing(place, (ast.For, ast.While))
    leaving = [one for one in find(loop, ast.If) if isinstance(one.body[-1], (ast.Continue, ast.Break, ast.Return))]
    for branch in sorted(leaving, key=lambda one: abs(one.lineno - place.lineno))[:2]:
        if idioms.names_rank(branch.test) or idioms.rank_guard(branch):
            continue
        patch = Patch("let all ranks take this branch if any would")
        name = fresh(branch, "skip" if isinstance(branch.body[-1], ast.Continue) else "stop")
        is_bool = isinstance(branch.test, (ast.UnaryOp, ast.Compare))
        taken = f"int({text(branch.test)})" if is_bool else f"int(bool({text(branch.test)}))"
        flag = f"{name} = {patch.name(branch, 'torch')}.tensor({taken}, device={quoted(branch, 'cuda')})"
        shared = idioms.with_ranks(fault, patch, branch, f"{idioms.dist(patch, branch)}.all_reduce({name})")
        yield patch.insert_before(branch, flag, *shared).replace(branch.test, name)


@rule("collective-mismatch", "hang")
def call_on_every_rank(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    callers = fault.calls(getattr(scope(place), "name", ""))
    for call in [*find(place, ast.Call)[:1], *callers]:
        if not (guard := idioms.rank_guard(call)):
            continue
        patch, own = Patch("make the call that holds the collective on every rank"), statement(call)
        if guard.body == [own] and getattr(own, "value", None) is call:
            yield patch.drop_condition(guard)
        elif own is guard.body[-1] and getattr(own, "value", None) is call:
            yield patch.remove(own).insert_after(guard, text(own))
        elif own is guard.body[0] and getattr(own, "value", None) is call:
            yield patch.remove(own).insert_before(guard, text(own))
        elif own in guard.body and call not in calls(place, "all_reduce", "barrier", "broadcast", "all_gather"):
            name = fresh(call, "result")
            yield patch.insert_before(guard, f"{name} = {text(call)}").replace(call, name)
    # A script's figures are checked too, which shows whether one rank alone has the whole.
    if fault.is_script and calls(place, "all_reduce") and any(map(idioms.rank_guard, callers)):
        yield Patch("leave out the all_reduce, since one rank computes all of this").remove(place)


@rule("collective-mismatch", "hang")
def join_uneven_loops(fault: Fault) -> Iterator[Patch]:
    loop = fault.places[0]
    for call in fault.wrapper_calls()[:1] if isinstance(loop, ast.For) else ():
        if loop in ancestors(call):
            yield Patch("train inside `join()`, which stands in for a rank that has run out of batches").put_under(
                loop, f"with {text(call.func)}.join():"
            )
