"""Checkpoints: who writes them, when the others read, and with which keys."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .. import idioms
from ..fault import Fault, rule
from ..patch import Patch, quoted
from ..source import ancestors, calls, scope, statement, text


@rule("file-race")
def barrier_after_write(fault: Fault) -> Iterator[Patch]:
    write = fault.places[-1]
    guards = [idioms.rank_guard(one) for one in (write, *fault.calls(getattr(scope(write), "name", "")))]
    for guard in [one for one in guards if one][:1]:
        patch = Patch("wait for the write with a barrier")
        yield patch.insert_after(
            guard, *idioms.with_ranks(fault, patch, guard, f"{idioms.dist(patch, guard)}.barrier()")
        )


@rule("file-race")
def write_on_first_rank(fault: Fault) -> Iterator[Patch]:
    write = fault.places[-1]
    if isinstance(write, (ast.Expr, ast.With)) and not idioms.rank_guard(write):
        patch = Patch("write on rank 0 alone, and let the others wait for it")
        patch.put_under(write, f"if {idioms.rank(fault, patch, write)} == 0:")
        yield patch.insert_after(
            write, *idioms.with_ranks(fault, patch, write, f"{idioms.dist(patch, write)}.barrier()")
        )


@rule("checkpoint-mismatch")
def save_the_module(fault: Fault) -> Iterator[Patch]:
    wraps = fault.calls("DataParallel", "DistributedDataParallel")
    is_always = wraps and not any(
        isinstance(up, (ast.If, ast.IfExp)) and "__name__" not in text(up.test)
        for one in wraps
        for up in ancestors(one)
    )
    saves = [
        call for place in fault.places[1:] for call in calls(place, "state_dict") or calls(scope(place), "state_dict")
    ]
    loads = calls(fault.places[0], "load_state_dict")
    for title, call in [*(("save", one) for one in saves), *(("load into", one) for one in loads)]:
        owner = call.func.value
        made = fault.definition(owner) if isinstance(owner, (ast.Name, ast.Attribute)) else None
        if made is not None and "optim" in text(statement(made)):
            continue
        patch = Patch(f"{title} the module inside the wrapper, whose keys have no prefix")
        yield patch.replace(
            owner,
            f"{text(owner)}.module"
            if is_always
            else f"getattr({text(owner)}, {quoted(owner, 'module')}, {text(owner)})",
        )
