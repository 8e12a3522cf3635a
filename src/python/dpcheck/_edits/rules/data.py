"""Which rows each rank gets."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from .. import idioms
from ..fault import Fault, rule
from ..patch import Patch, fresh
from ..source import (
    ancestors,
    argument,
    callee,
    calls,
    calls_among,
    conditions,
    enclosing,
    find,
    full_name,
    head,
    keyword,
    receiver,
    scope,
    statement,
    text,
)


def _epoch_loops(fault: Fault, inner: Any) -> Iterator[tuple[Any, Any]]:
    """The loops that may count epochs, each with the statement in it that makes one pass."""
    for start in (inner, *fault.flow.callers(scope(inner))):
        loop = enclosing(start, (ast.For, ast.FunctionDef))
        if isinstance(loop, ast.For) and calls(loop.iter, "range", "trange", "enumerate", "count"):
            yield loop, next(one for one in (statement(start), *ancestors(start)) if one in loop.body + loop.orelse)


def _sampler_at(fault: Fault, loop: Any, one_pass: Any) -> tuple[str, list[Any]]:
    """How to say the sampler of the finding's DataLoader in that loop, and where it is made if that is known."""
    flow = fault.flow
    read = [one for one in head(fault.places[0]) if isinstance(getattr(one, "ctx", None), ast.Load)]
    loaders = fault.calls_here("DataLoader") or [made for one in read for made in flow.made_by(one, "DataLoader")]
    given = [one.value for one in (keyword(loader, "sampler") for loader in loaders) if one]
    made = [sampler for one in given for sampler in flow.made_by(one, "DistributedSampler")]
    named = [one for one in given if isinstance(one, ast.Name) and scope(one) is scope(loop) and len(given) == 1]
    for name in named:
        # The variable may have been given another sampler since.
        stores = [one for one in find(scope(loop), ast.Name) if one.id == name.id and isinstance(one.ctx, ast.Store)]
        if all(one.lineno <= name.lineno and one.lineno < one_pass.lineno for one in stores):
            return name.id, made
    variables = [
        one for one in head(one_pass) if isinstance(one, (ast.Name, ast.Attribute)) and isinstance(one.ctx, ast.Load)
    ]
    holders = [one for one in variables if {*loaders} & {*flow.origins(one)}]
    holders += [
        one for one in variables if one in read and "load" in text(one).lower() and "DataLoader" not in text(one)
    ]
    return (f"{text(holders[0])}.sampler" if holders else ""), made


@rule("data-coverage")
def set_epoch(fault: Fault) -> Iterator[Patch]:
    for loop, one_pass in _epoch_loops(fault, fault.places[0]) if fault.calls("DistributedSampler") else ():
        sampler, made = _sampler_at(fault, loop, one_pass)
        counter = find(loop.target, ast.Name)[0]
        if not sampler or any(receiver(one) and text(receiver(one)) == sampler for one in calls(loop, "set_epoch")):
            continue
        patch, made = (
            Patch("call the sampler's `set_epoch` before each epoch"),
            made or fault.calls("DistributedSampler"),
        )
        epoch = fresh(loop, "epoch") if counter.id == "_" else counter.id
        lines = [f"{sampler}.set_epoch({epoch})"]
        if any(map(conditions, made)):
            lines = [f"if isinstance({sampler}, {patch.name(loop, full_name(made[0].func))}):", f"\t{lines[0]}"]
        yield patch.replace(counter, epoch).insert_before(one_pass, *lines)


def _makes_several(fault: Fault, made: ast.AST) -> bool:
    """If so, one of them may be for an evaluation, which would then see only a share of its rows."""
    return (
        bool(enclosing(made, (ast.DictComp, ast.ListComp, ast.GeneratorExp)))
        or len(fault.flow.callers(scope(made))) > 1
    )


@rule("duplicate-data")
def distributed_sampler(fault: Fault) -> Iterator[Patch]:
    for loader in fault.calls_here("DataLoader")[:1]:
        dataset, shuffle = argument(loader, 0, "dataset"), keyword(loader, "shuffle")
        has_order = len(loader.args) > 2 or keyword(loader, "sampler") or keyword(loader, "batch_sampler")
        if not isinstance(dataset, (ast.Name, ast.Attribute, ast.Subscript)) or has_order:
            continue
        if _streams(fault, fault.flow.classes(dataset)) or _makes_several(fault, loader):
            continue
        patch = Patch("give the DataLoader a `DistributedSampler`")
        shuffles = text(shuffle.value) if shuffle else "False"
        given = text(dataset) + f", shuffle={shuffles}" * (shuffles != "True")
        sampler = f"{patch.name(loader, 'torch.utils.data.DistributedSampler')}({given})"
        if idioms.may_run_alone(fault):
            has_ranks = f"{idioms.dist(patch, loader)}.is_initialized()"
            patch.add_argument(loader, f"sampler={sampler} if {has_ranks} else None")
            yield patch.replace(shuffle.value, f"not {has_ranks}") if shuffles == "True" else patch
        else:
            yield (
                patch.replace(shuffle, f"sampler={sampler}")
                if shuffle
                else patch.add_argument(loader, f"sampler={sampler}")
            )


def _streams(fault: Fault, classes: list[Any]) -> list[Any]:
    """The `__iter__` of each IterableDataset among these."""
    found = []
    for lineage in map(fault.flow.lineage, dict.fromkeys(classes)):
        if any(full_name(base).endswith("IterableDataset") for one in lineage for base in one.bases):
            found += [method for one in lineage for method in one.body if getattr(method, "name", "") == "__iter__"][:1]
    return found


@rule("duplicate-data")
def shard_stream(fault: Fault) -> Iterator[Patch]:
    made = {one: fault.flow.classes(one) for one in fault.calls()}
    blamed = [owner for one in calls_among(fault.feeding) for owner in made[one]]
    for method in _streams(fault, blamed) or _streams(fault, fault.everywhere(ast.ClassDef))[:1]:
        instances = [one for one in made if callee(one) == enclosing(method, ast.ClassDef).name]
        if len(instances) > 1 or any(_makes_several(fault, one) for one in instances):
            continue
        rows = [one.iter for one in find(method, ast.For) if find(one, ast.Yield)][:1]
        rows += [one.value for one in find(method, ast.YieldFrom)]
        rows += [one.value for one in find(method, ast.Return) if one.value]
        for items in rows[:1]:
            patch = Patch("let the stream yield only this rank's share")
            share = f", {idioms.rank(fault, patch, items)}, None, {idioms.world(fault, patch, items)})"
            yield patch.surround(items, f"{patch.name(items, 'itertools.islice')}(", share)


@rule("ranks-out-of-sync")
def same_rows_in_group(fault: Fault) -> Iterator[Patch]:
    is_at_loader = calls_among(head(fault.places[0]), "DataLoader", "DistributedSampler")
    # In a mesh of two axes, the groups must still get different rows.
    shapes = [argument(one, 1, "mesh_shape") for one in fault.calls("init_device_mesh")]
    if is_at_loader and fault.calls("parallelize_module") and all(len(getattr(one, "elts", ())) < 2 for one in shapes):
        for sampler in calls_among(fault.feeding, "DistributedSampler")[:1]:
            patch = Patch("give the ranks that share the layers the same rows")
            yield patch.set_keyword(sampler, "num_replicas", "1").set_keyword(sampler, "rank", "0")
