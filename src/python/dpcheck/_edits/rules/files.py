"""Checkpoints: who writes them, when the others read, and with which keys."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from .. import idioms
from ..fault import Fault, rule
from ..flow import WRAPPERS
from ..patch import Patch, quoted
from ..source import argument, calls_among, conditions, find, head, receiver, text


@rule("file-race")
def barrier_after_write(fault: Fault) -> Iterator[Patch]:
    write = fault.places[-1]
    guards = [idioms.rank_guard(one) for one in fault.flow.leading_to(write)]
    for guard in [one for one in guards if one][:2]:
        patch = Patch("wait for the write with a barrier")
        yield patch.insert_after(
            guard, *idioms.with_ranks(fault, patch, guard, f"{idioms.dist(patch, guard)}.barrier()")
        )


def _writes_own_data(fault: Fault, write: ast.stmt) -> bool:
    """The other ranks' would be lost. Weights are the same on all, wherever their rows come from."""
    modes = [getattr(argument(one, 1, "mode"), "value", "") for one in calls_among(find(write, ast.Call), "open")]
    if idioms.names_rank(write) or any(str(one).startswith("a") for one in modes):
        return True
    written = fault.flow.feeding(*find(write, ast.expr))
    models = [one for call in calls_among(head(write), "save") for one in call.args[:1]]
    if calls_among(written, "state_dict", "save_pretrained") or any(
        fault.flow.classes(one) or fault.is_wrapped(one) for one in models
    ):
        return False
    shares = [one.slice for one in written if isinstance(one, ast.Subscript)]
    return bool(calls_among(written, "DistributedSampler")) or any(map(idioms.names_rank, shares))


@rule("file-race")
def write_on_first_rank(fault: Fault) -> Iterator[Patch]:
    write = fault.places[-1]
    if isinstance(write, (ast.Expr, ast.With)) and not idioms.rank_guard(write) and not _writes_own_data(fault, write):
        patch = Patch("write on rank 0 alone, and let the others wait for it")
        patch.put_under(write, f"if {idioms.rank(fault, patch, write)} == 0:")
        yield patch.insert_after(
            write, *idioms.with_ranks(fault, patch, write, f"{idioms.dist(patch, write)}.barrier()")
        )


def _module_of(fault: Fault, model: Any) -> str:
    wrappers = fault.flow.made_by(model, *WRAPPERS)
    if wrappers and not any(map(conditions, wrappers)):
        return f"{text(model)}.module"
    return f"getattr({text(model)}, {quoted(model, 'module')}, {text(model)})"


def _paths(fault: Fault, nodes: list[Any], name: str, place: int) -> list[Any]:
    """What the calls of that name among them give as their file."""
    given = [argument(one, place, "f") for one in calls_among(nodes, name)]
    return [fault.definition(one) or one for one in given if one]


def _may_be_wrapped(fault: Fault, model: Any) -> bool:
    return model is not None and (
        fault.is_wrapped(model) or not fault.flow.constructors(model) or bool(fault.flow.made_by(model, "prepare"))
    )


@rule("checkpoint-mismatch")
def save_the_module(fault: Fault) -> Iterator[Patch]:
    flow, saving = fault.flow, [one for place in fault.places[1:] for one in head(place)]
    blamed = calls_among(head(fault.places[0]), "load_state_dict")
    written = _paths(fault, saving, "save", 1)
    for model in map(receiver, calls_among(flow.feeding(*saving), "state_dict")):
        if not _may_be_wrapped(fault, model):
            continue
        patch = Patch("save the module inside the wrapper, whose keys have no prefix").replace(
            model, _module_of(fault, model)
        )
        # Whatever loads this file into a wrapper, as on resuming, needs the new keys too.
        for load in (
            one for one in fault.calls("load_state_dict") if receiver(one) and fault.is_wrapped(receiver(one))
        ):
            read = _paths(fault, flow.feeding(*load.args), "load", 0)
            if {*map(text, read)} & {*map(text, written)}:
                patch.replace(receiver(load), _module_of(fault, receiver(load)))
            elif not read or not written or not all(isinstance(one, ast.Constant) for one in (*read, *written)):
                patch.is_unsafe = True
        yield patch
    for model in map(receiver, blamed):
        if _may_be_wrapped(fault, model):
            yield Patch("load into the module inside the wrapper, whose keys have no prefix").replace(
                model, _module_of(fault, model)
            )
