"""Which rows and random draws each rank gets."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from .. import idioms
from ..fault import Fault, rule
from ..patch import Patch
from ..source import ancestors, argument, callee, calls, enclosing, find, full_name, keyword, scope, statement, text

_SEEDS = (
    "manual_seed",
    "manual_seed_all",
    "seed",
    "set_seed",
    "seed_everything",
    "default_rng",
    "RandomState",
    "Random",
)


def _epoch_loops(fault: Fault, inner: Any) -> Iterator[tuple[Any, Any]]:
    """The loops that may count epochs, each with the statement in it that makes one pass."""
    for start in (inner, *fault.calls(getattr(scope(inner), "name", ""))):
        loop = enclosing(start, (ast.For, ast.FunctionDef))
        if isinstance(loop, ast.For):
            yield loop, next(one for one in (statement(start), *ancestors(start)) if one in loop.body + loop.orelse)


def _sampler_at(fault: Fault, loop: Any, one_pass: Any) -> tuple[str, bool]:
    """How to say it there, and whether it is always a DistributedSampler."""
    made = fault.calls("DistributedSampler")
    is_sure = all(
        not any(isinstance(up, (ast.If, ast.IfExp)) and "__name__" not in text(up.test) for up in ancestors(one))
        for one in made
    )
    named = [statement(one) for one in made if scope(one) in (scope(loop), loop.source.tree)]
    named = [one for one in named if isinstance(one, ast.Assign) and "DataLoader" not in text(one)]
    used = find(getattr(one_pass, "iter", one_pass), ast.Name)
    for loader in (*calls(getattr(one_pass, "iter", None), "DataLoader"), *map(fault.definition, used)):
        given = keyword(loader, "sampler") if callee(loader) == "DataLoader" else None
        if given and any(text(one.targets[0]) == text(given.value) for one in named):
            return text(given.value), is_sure
        if given and isinstance(statement(loader), ast.Assign):
            return next((f"{one.id}.sampler" for one in used if fault.definition(one) is loader), ""), is_sure
    if named:
        return text(named[0].targets[0]), is_sure
    loaders = [
        one
        for one in (*used, *find(getattr(one_pass, "iter", None), ast.Attribute))
        if "load" in text(one).lower() and text(one) != "DataLoader"
    ]
    return (f"{text(loaders[0])}.sampler" if loaders else ""), is_sure


@rule("data-coverage")
def set_epoch(fault: Fault) -> Iterator[Patch]:
    for loop, one_pass in _epoch_loops(fault, fault.places[0]) if fault.calls("DistributedSampler") else ():
        sampler, is_sure = _sampler_at(fault, loop, one_pass)
        counter = find(loop.target, ast.Name)[0]
        if not sampler or calls(loop, "set_epoch"):
            continue
        patch = Patch("call the sampler's `set_epoch` before each epoch")
        epoch = "epoch" if counter.id == "_" else counter.id
        call = f"{sampler}.set_epoch({epoch})"
        kind = "" if is_sure else patch.name(loop, full_name(fault.calls("DistributedSampler")[0].func))
        yield patch.replace(counter, epoch).insert_before(
            one_pass, *[call] if is_sure else [f"if isinstance({sampler}, {kind}):", f"\t{call}"]
        )


@rule("data-coverage")
def shuffle_alike(fault: Fault) -> Iterator[Patch]:
    seeds = [keyword(call, "seed").value for call in fault.calls("DistributedSampler") if keyword(call, "seed")]
    seeds += [call.args[0] for call in fault.calls(*_SEEDS) if call.args]
    uses_torch = "torch" in full_name(next((call.func for call in find(fault.places[0], ast.Call)), fault.places[0]))
    for seed in sorted(seeds, key=lambda one: ("torch" in text(statement(one))) != uses_torch):
        patch = Patch("shuffle from the same seed on every rank, so that the shares do not overlap")
        if isinstance(seed, ast.BinOp) and idioms.names_rank(seed.left) != idioms.names_rank(seed.right):
            yield patch.replace(seed, text(seed.right if idioms.names_rank(seed.left) else seed.left))
        elif idioms.names_rank(seed):
            yield patch.replace(seed, "0")


@rule("duplicate-data")
def distributed_sampler(fault: Fault) -> Iterator[Patch]:
    for loader in fault.calls_here("DataLoader")[:1]:
        dataset, shuffle = argument(loader, 0, "dataset"), keyword(loader, "shuffle")
        if (
            not isinstance(dataset, (ast.Name, ast.Attribute, ast.Subscript))
            or keyword(loader, "sampler")
            or _streams(fault)
        ):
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


def _streams(fault: Fault) -> list[Any]:
    classes = [
        one
        for one in fault.everywhere(ast.ClassDef)
        if any(full_name(base).endswith("IterableDataset") for base in one.bases)
    ]
    return [method for one in classes for method in find(one, ast.FunctionDef) if method.name == "__iter__"]


@rule("duplicate-data")
def shard_stream(fault: Fault) -> Iterator[Patch]:
    for method in _streams(fault)[:1]:
        rows = [one.iter for one in find(method, ast.For) if find(one, ast.Yield)][:1]
        rows += [one.value for one in find(method, ast.YieldFrom)]
        rows += [one.value for one in find(method, ast.Return) if one.value]
        for items in rows[:1]:
            patch = Patch("let the stream yield only this rank's share")
            share = f", {idioms.rank(fault, patch, items)}, None, {idioms.world(fault, patch, items)})"
            yield patch.surround(items, f"{patch.name(items, 'itertools.islice')}(", share)


@rule("same-randomness", "duplicate-data")
def own_seed(fault: Fault) -> Iterator[Patch]:
    if calls(fault.places[0], "DataLoader"):
        return  # other draws would only hide that every rank reads every row
    seeds = [call for call in fault.calls(*_SEEDS) if call.args and not idioms.names_rank(call.args[0])]
    shared = [call for call in seeds if isinstance(statement(call), ast.Expr) and statement(call).value is call]
    drawn_from = [fault.definition(name) for name in find(fault.places[0], ast.Name)]
    own = [call for call in seeds if call in drawn_from]
    for chosen in (own, shared):
        patch = Patch("add the rank to the seed")
        for call in chosen:
            patch.surround(call.args[0], "", f" + {idioms.rank(fault, patch, call)}")
        yield patch


@rule("ranks-out-of-sync")
def same_rows_in_group(fault: Fault) -> Iterator[Patch]:
    is_at_loader = calls(fault.places[0], "DataLoader", "DistributedSampler")
    for sampler in fault.calls("DistributedSampler")[:1] if is_at_loader and fault.calls("parallelize_module") else ():
        patch = Patch("give the ranks that share the layers the same rows")
        yield patch.set_keyword(sampler, "num_replicas", "1").set_keyword(sampler, "rank", "0")
