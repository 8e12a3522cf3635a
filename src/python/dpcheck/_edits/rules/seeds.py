"""Which random draws the ranks share. A seed governs every later draw, and not only the one at fault."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from .. import idioms
from ..fault import Fault, rule
from ..patch import Patch
from ..source import (
    LOOPS,
    ancestors,
    block_of,
    callee,
    calls_among,
    enclosing,
    full_name,
    head,
    keyword,
    parent,
    receiver,
    scope,
    statement,
    text,
    uses,
)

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
# Draws that deal out rows, on which the ranks may have to agree.
_DEALS = ("random_split", "randperm", "shuffle", "permutation", "sample", "choice", "train_test_split")
_LIBRARIES = {"random.": "random", "numpy.random.": "numpy", "sklearn.": "numpy", "torch.": "torch"}


def _library(call: Any) -> str:
    """Whose global generator it uses or seeds, if its name says so."""
    if keyword(call, "generator") or keyword(call, "random_state"):
        return ""
    return next((name for prefix, name in _LIBRARIES.items() if full_name(call.func).startswith(prefix)), "")


def _seeds(nodes: list[Any]) -> list[Any]:
    return [one for one in calls_among(nodes, *_SEEDS) if one.args]


def _is_global(seed: Any) -> bool:
    is_of_all = isinstance(seed.func, ast.Name) or callee(seed) in ("set_seed", "seed_everything")
    return isinstance(parent(seed), ast.Expr) and bool(_library(seed) or is_of_all)


def _generators_here(fault: Fault) -> list[Any]:
    """The expressions for the script's own generators that the places draw from."""
    drawn = [keyword(call, "generator").value for call in fault.calls_here() if keyword(call, "generator")]
    owners = filter(None, map(receiver, fault.calls_here()))
    return drawn + [one for one in owners if fault.flow.made_by(one, "default_rng", "RandomState", "Random")]


def _seeds_of(fault: Fault, generator: Any) -> list[Any]:
    return [one for one in _seeds(fault.flow.feeding(generator)) if not _is_global(one)]


def _add(patch: Patch, seed: Any, term: str) -> Patch:
    given = seed.args[0]
    is_sum = isinstance(given, ast.Constant) or isinstance(getattr(given, "op", None), (ast.Add, ast.Mult))
    return patch.surround(given, "", f" + {term}") if is_sum else patch.append(given, f" + {term}")


def _without_rank(patch: Patch, seed: Any) -> Patch:
    """It becomes what it is on rank 0."""
    sides = [seed.left, seed.right] if isinstance(seed, ast.BinOp) else []
    ranked = [one for one in sides if idioms.names_rank(one)]
    if len(ranked) == 1 and isinstance(seed.op, ast.Add) and not isinstance(ranked[0], ast.BinOp):
        return patch.replace(seed, text(sides[1 - sides.index(ranked[0])]))
    for side in ranked:
        _without_rank(patch, side)
    return patch if sides else patch.replace(seed, "0")


@rule("data-coverage")
def shuffle_alike(fault: Fault) -> Iterator[Patch]:
    samplers = calls_among(fault.feeding, "DistributedSampler")
    seeds = [keyword(one, "seed").value for one in samplers if keyword(one, "seed")]
    seeds += [one.args[0] for generator in _generators_here(fault) for one in _seeds_of(fault, generator)]
    if not seeds and not samplers:
        libraries = {_library(one) for one in fault.calls_here(*_DEALS)} - {""}
        shared = [one for one in _seeds(fault.calls()) if not libraries or _is_global(one)]
        shared.sort(key=lambda one: _library(one) == "torch")  # whose seed also governs dropout
        seeds = [one.args[0] for one in shared if not libraries or _library(one) in ("", *libraries)]
    for seed in filter(idioms.names_rank, seeds):
        yield _without_rank(Patch("shuffle from the same seed on every rank, so that the shares do not overlap"), seed)


def _outermost_loops(fault: Fault, node: Any) -> list[Any]:
    """Those that hold it or a call that leads to it, and that no other loop runs."""

    def around(one: Any) -> list[Any]:
        return [up for up in ancestors(one) if isinstance(up, LOOPS) and scope(up) is scope(one)]

    loops = dict.fromkeys(around(one)[-1] for one in fault.flow.leading_to(node) if around(one))
    return [loop for loop in loops if not any(map(around, fault.flow.leading_to(loop)))]


def _starts(fault: Fault) -> list[Any]:
    """The statements before which the ranks may part. A data set's draws are called by no line of the user's."""
    place = fault.places[0]
    training = [loop for call in fault.calls("backward") for loop in _outermost_loops(fault, call)]
    alone = [place] if enclosing(place, ast.FunctionDef) is None else []
    return _outermost_loops(fault, place) or alone or list(dict.fromkeys(training))


def _from_then_on(fault: Fault, start: Any) -> list[Any]:
    """All that may run from this statement on."""
    later = [start]
    for one in fault.flow.leading_to(start):
        for up in (statement(one), *ancestors(one)):
            if isinstance(up, ast.stmt) and enclosing(up, (ast.FunctionDef, ast.Module)) is scope(one):
                later += [other for other in block_of(up) if other.lineno > up.lineno]
    return fault.flow.reached(*(one for one in later if not isinstance(one, (ast.FunctionDef, ast.ClassDef))))


def _reseeding(patch: Patch, start: Any, library: str, rank: str) -> str:
    module = patch.name(start, {"numpy": "numpy.random"}.get(library, library))
    if library == "torch":
        return f"{module}.manual_seed({module}.initial_seed() + {rank})"
    return f"{module}.seed({module}.{'randint(2**31)' if library == 'numpy' else 'getrandbits(31)'} + {rank})"


@rule("same-randomness", "duplicate-data")
def own_generator_seed(fault: Fault) -> Iterator[Patch]:
    if calls_among(head(fault.places[0]), "DataLoader"):
        return  # other draws would only hide that every rank reads every row
    for generator in _generators_here(fault)[:1]:
        for seed in [one for one in _seeds_of(fault, generator) if not idioms.names_rank(one)][:1]:
            holders = [one for one in fault.flow.origins(generator) if isinstance(one, (ast.Name, ast.Attribute))]
            readers = [use for one in holders for use in uses(text(one), one.source.tree)]  # type: ignore[union-attr]
            if all(one in holders or one in fault.here or one is receiver(seed) for one in readers):
                patch = Patch("add the rank to the seed of this generator")
                yield _add(patch, seed, idioms.rank(fault, patch, seed))


@rule("same-randomness", "duplicate-data")
def own_seed(fault: Fault) -> Iterator[Patch]:
    if not fault.is_script or calls_among(head(fault.places[0]), "DataLoader"):
        return
    drawing = [one for one in fault.calls_here() if _library(one)]
    if _generators_here(fault) and not drawing:
        return
    # A DataLoader seeds its workers' other generators from torch's.
    libraries = dict.fromkeys([*sorted({*map(_library, drawing)}), "torch"])
    for start in _starts(fault):
        deals = [one for one in calls_among(_from_then_on(fault, start), *_DEALS) if one not in fault.here]
        for library in (one for one in libraries if one not in map(_library, deals)):
            again = [
                one for one in _seeds(fault.flow.reached(start)) if _is_global(one) and _library(one) in ("", library)
            ]
            for seed in [one for one in again if not idioms.names_rank(one)][:1]:
                # With the rank alone, rank 1 would draw in one step what rank 0 draws in the next.
                patch = Patch("give each rank its own seeds")
                if _library(seed) or not any(map(_library, deals)):
                    yield _add(patch, seed, f"1_000_003 * {idioms.rank(fault, patch, seed)}")
            if not again:
                # Rank 0 goes on as it was, and so does a run on one GPU.
                patch = Patch("give each rank its own seed, after all that the ranks must draw alike")
                rank = idioms.rank(fault, patch, start)
                yield patch.insert_before(start, f"if {rank} > 0:", f"\t{_reseeding(patch, start, library, rank)}")
