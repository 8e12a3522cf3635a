"""Collectives that are missing, pass no gradient, or are not made by every rank."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from .. import idioms
from ..fault import Fault, rule
from ..patch import Patch, fresh, quoted
from ..source import (
    LOOPS,
    ancestors,
    argument,
    assignments,
    block_of,
    callee,
    calls,
    calls_among,
    conditions,
    enclosing,
    find,
    head,
    keyword,
    operand,
    parent,
    receiver,
    scope,
    statement,
    text,
    uses,
)

_DIFFERENTIABLE = "torch.distributed.nn.functional."
_COLLECTIVES = ("all_reduce", "barrier", "broadcast", "all_gather")


@rule("collective-without-gradient")
def differentiable_collective(fault: Fault) -> Iterator[Patch]:
    patch = Patch("use the collective of `torch.distributed.nn.functional`, whose backward sums the gradients")
    for call in fault.calls_here("all_gather", "all_gather_into_tensor", "all_reduce"):
        if not isinstance(parent(call), ast.Expr) or not call.args or not isinstance(call.args[0], ast.Name):
            continue
        result = call.args[0].id
        options = [text(one) for one in call.keywords if one.arg not in ("async_op", "tensor")]
        # The new call writes nothing in place, so the result must be read here, by this name.
        if not any(one.lineno > call.end_lineno for one in uses(result, scope(call))):
            continue
        if callee(call) == "all_reduce":
            given = ", ".join([*map(text, call.args), *options])
            patch.replace(call, f"{result} = {patch.name(call, _DIFFERENTIABLE + 'all_reduce')}({given})")
            continue
        if (own := argument(call, 1, "tensor")) is None:
            continue
        own = own.func.value if callee(own) == "detach" else own
        given = ", ".join([*map(text, (own, *call.args[2:3])), *options])
        gathered = f"{patch.name(call, _DIFFERENTIABLE + 'all_gather')}({given})"
        if callee(call) == "all_gather_into_tensor":
            gathered = f"{patch.name(call, 'torch')}.cat({gathered})"
        patch.replace(call, f"{result} = {gathered}")
        block = block_of(statement(call))
        for room in [one for one in assignments(scope(call), result) if one in block and one.lineno < call.lineno][-1:]:
            if not any(room.lineno < one.lineno < call.lineno for one in uses(result, scope(call))):
                patch.remove(room)
        for later in (one for one in block if isinstance(one, ast.Assign) and one.lineno > call.lineno):
            is_slot = isinstance(target := later.targets[0], ast.Subscript) and text(target.value) == result
            if is_slot and text(later.value) in map(text, find(own, ast.expr)):
                patch.remove(later)  # it puts the rank's own rows back, with their gradient
    yield patch


@rule("rows-interact")
def gather_rows(fault: Fault) -> Iterator[Patch]:
    function = fault.scopes[0]
    products = [
        one
        for one in fault.feeding
        if isinstance(getattr(one, "op", None), ast.MatMult) or callee(one) in ("matmul", "mm", "einsum", "cdist")
    ]
    for product in [one for one in products if scope(one) is function][:1] if fault.has_ranks else ():
        patch = Patch("gather the rows of all ranks first, with a gather that passes gradients")
        known = {one.id for one in find(function, ast.Name) if isinstance(one.ctx, ast.Store)} | {
            one.arg for one in find(function, ast.arg)
        }
        sides = [product.left, product.right] if isinstance(product, ast.BinOp) else product.args
        names = dict.fromkeys(one.id for side in sides for one in find(side, ast.Name)[-1:] if one.id in known)
        if not names or "self" in names:
            continue  # a product with weights mixes no rows
        torch, gather = patch.name(product, "torch"), patch.name(product, _DIFFERENTIABLE + "all_gather")
        lines = [f"{name} = {torch}.cat({gather}({name}))" for name in names]
        yield patch.insert_before(product, *idioms.with_ranks(fault, patch, product, *lines))


def _updates_from_rows(fault: Fault) -> list[Any]:
    """The updates of buffers, at the finding and beside it, by what is computed from the rank's own input."""
    place = fault.places[0]
    block = [one for one in block_of(place) if isinstance(one, ast.Expr) and text(one).startswith("self.")]
    inputs = {*find(getattr(scope(place), "args", None), ast.arg)[1:]}
    reduced = {text(one.args[0]) for one in calls(scope(place), "all_reduce") if one.args}
    return [
        call
        for one in (block if place in block else ())
        for call in calls(one, "add_", "lerp_", "copy_")
        if call.args and text(call.args[0]) not in reduced and inputs & {*fault.flow.feeding(call.args[0])}
    ]


@rule("replica-state-lost", "rows-interact")
def reduce_statistic(fault: Fault) -> Iterator[Patch]:
    updates = _updates_from_rows(fault) if fault.has_ranks else []
    takes_mean = any(fault.flow.made_by(call.args[0], "mean") or calls(call, "mean") for call in updates)
    for mean in (takes_mean, not takes_mean):
        patch = Patch("reduce the statistic over the ranks before the update, so that all write the same")
        for number, call in enumerate(updates):
            given, dist = call.args[0], idioms.dist(patch, call)
            name, copied = text(given), []
            # all_reduce writes in place, so it gets a copy of anything that other code may read.
            is_private = isinstance(given, ast.Name) and uses(name, scope(call)) == [given]
            is_new = all(map(_is_new_tensor, fault.flow.values(given) or [given]))
            if not (is_private and is_new):
                name = fresh(call, "statistic") + "_" * number
                copied = [f"{name} = {text(given) if _is_new_tensor(given) else operand(given) + '.clone()'}"]
                patch.replace(given, name)
            reduction = f"{dist}.all_reduce({name}{f', {dist}.ReduceOp.AVG' * mean})"
            patch.insert_before(call, *copied, *idioms.with_ranks(fault, patch, call, reduction))
        yield patch


def _is_new_tensor(value: ast.AST) -> bool:
    return isinstance(value, ast.BinOp) or callee(value) in ("sum", "mean", "var", "std", "clone")


@rule("ranks-out-of-sync")
def share_schedulers_metric(fault: Fault) -> Iterator[Patch]:
    for call in [one for one in calls_among(head(fault.places[0]), "step") if one.args and receiver(one)][:1]:
        kinds = fault.flow.constructors(receiver(call))
        if kinds and not any("Plateau" in one for one in kinds):
            continue  # its argument is an epoch or an optimiser
        patch, name = Patch("give the scheduler the mean of the ranks' metrics"), fresh(call, "metric", "mean_metric")
        lines = idioms.sum_of_number(fault, patch, call, name, text(call.args[0]), mean=True)
        yield patch.insert_before(call, *lines).replace(call.args[0], name)


@rule("metric-mismatch")
def log_with_sync(fault: Fault) -> Iterator[Patch]:
    methods = [one for one in fault.everywhere(ast.FunctionDef) if "validation" in one.name or "test" in one.name]
    blamed = [one for one in methods if one in fault.scopes]
    phases = {"test" in one.name for one in blamed or methods}
    for method in dict.fromkeys([*blamed, *(one for one in methods if ("test" in one.name) in phases)]):
        patch = Patch("log with `sync_dist=True`")
        for call in calls(method, "log", "log_dict"):
            # That makes it a collective, which hangs unless every rank comes to it.
            is_on_all = call in fault.here or not conditions(call)
            is_on_all = is_on_all and idioms.on_every_rank(fault, call) and not keyword(call, "rank_zero_only")
            if text(call.func) in ("self.log", "self.log_dict") and is_on_all:
                patch.set_keyword(call, "sync_dist", "True")
        yield patch


def _reduce_before(fault: Fault, patch: Patch, user: Any, name: str, mean: bool) -> None:
    """A running total stays the rank's own, or the next turn of its loop would add to the sum of all."""
    start = idioms.rank_guard(user) or statement(user)
    loop = enclosing(start, LOOPS)
    stores = [statement(one) for one in find(loop, ast.Name) if one.id == name and isinstance(one.ctx, ast.Store)]
    is_running = stores and (isinstance(stores[0], ast.AugAssign) or uses(name, stores[0]))
    reduced = fresh(user, f"{name}_of_all") if is_running else name
    patch.insert_before(start, *idioms.sum_of_number(fault, patch, start, reduced, name, mean))
    for use in uses(name, user):
        patch.replace(use, reduced)


@rule("metric-mismatch")
def reduce_metric(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    inputs = fault.flow.feeding(*(one for call in fault.model_calls for one in call.args))
    ratios = [one for one in fault.feeding if isinstance(getattr(one, "op", None), ast.Div) and one not in inputs]
    for ratio in [one for one in ratios if isinstance(one, ast.BinOp) and isinstance(one.left, ast.Name)][:2]:
        names = [one.id for one in (ratio.left, ratio.right) if isinstance(one, ast.Name)]
        patch = Patch("sum the totals over the ranks before dividing")
        for name in names:
            _reduce_before(fault, patch, ratio, name, len(names) == 1 and "dataset" not in text(ratio.right))
        yield patch
    stored = {
        one.id
        for one in find(scope(place), ast.Name)
        if isinstance(one.ctx, ast.Store) and isinstance(statement(one), ast.Assign)
    }
    shown = [one for one in reversed(head(place)) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Load)]
    for name in [*dict.fromkeys(one.id for one in shown if one.id in stored)][:2]:
        patch = Patch(f"average `{name}` over the ranks")
        _reduce_before(fault, patch, place, name, True)
        yield patch


@rule("collective-mismatch", "hang")
def decide_together(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    loop = enclosing(place, LOOPS)
    # The ranks need not make equally many turns of an inner loop that does not train.
    loops = {loop, place, *(enclosing(one, LOOPS) for one in calls(loop, "backward"))}
    leaving = [one for one in find(loop, ast.If) if isinstance(one.body[-1], (ast.Continue, ast.Break, ast.Return))]
    leaving = [one for one in leaving if enclosing(one, LOOPS) in loops and scope(one) is scope(place)]
    leaving = [one for one in leaving if one in fault.places] or leaving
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
    callers = fault.flow.callers(scope(place))
    for call in [*find(place, ast.Call)[:1], *callers]:
        guard, own = idioms.rank_guard(call), statement(call)
        if not guard or own not in guard.body:
            continue
        patch, is_whole = (
            Patch("make the call that holds the collective on every rank"),
            getattr(own, "value", None) is call,
        )
        # What else the guard asks, such as the step, still holds for the call.
        terms = guard.test.values if isinstance(getattr(guard.test, "op", None), ast.And) else [guard.test]
        rest = " and ".join(
            text(one) if isinstance(one, ast.Compare) else operand(one) for one in terms if not idioms.names_rank(one)
        )
        if guard.body == [own] and is_whole:
            if not guard.orelse:
                yield patch.replace(guard.test, rest) if rest else patch.drop_condition(guard)
        elif own is guard.body[-1] and is_whole:
            yield patch.remove(own).insert_after(guard, *_under(rest, text(own)))
        elif own is guard.body[0] and is_whole:
            yield patch.remove(own).insert_before(guard, *_under(rest, text(own)))
        elif call not in calls(place, *_COLLECTIVES) and all(map(_only_prints, guard.body[: guard.body.index(own)])):
            name = fresh(call, "result")
            yield patch.insert_before(guard, *_under(rest, f"{name} = {text(call)}")).replace(call, name)
    # A script's figures are checked too, which shows whether one rank alone has the whole.
    is_reduction = isinstance(place, ast.Expr) and callee(place.value) == "all_reduce"
    if fault.is_script and is_reduction and callers and all(map(idioms.rank_guard, callers)):
        yield Patch("leave out the all_reduce, since one rank computes all of this").remove(place)


def _under(condition: str, line: str) -> list[str]:
    return [f"if {condition}:", f"\t{line}"] if condition else [line]


def _only_prints(own: ast.stmt) -> bool:
    return isinstance(own, ast.Expr) and callee(own.value) in ("print", "info")


@rule("collective-mismatch", "hang")
def join_uneven_loops(fault: Fault) -> Iterator[Patch]:
    loop = fault.places[0]
    inside = fault.flow.reached(loop) if isinstance(loop, ast.For) else []
    models = {
        text(call.func) for call in calls_among(inside) if fault.is_wrapped(call.func) and loop in ancestors(call)
    }
    # It stands in for one wrapper's collectives, and for no others.
    if len(models) == 1 and not calls_among(inside, *_COLLECTIVES):
        patch = Patch("train inside `join()`, which stands in for a rank that has run out of batches")
        yield patch.put_under(loop, f"with {models.pop()}.join():")
