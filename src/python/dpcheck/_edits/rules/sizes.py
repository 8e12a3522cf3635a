"""Sizes that must come from the input: padded widths, numbers of rows, and axes of one row."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator
from typing import Any

from ..fault import Fault, rule
from ..idioms import tensor_parameters
from ..patch import Patch, fresh
from ..source import (
    argument,
    callee,
    calls,
    calls_among,
    enclosing,
    find,
    keyword,
    parameters,
    parent,
    receiver,
    returned,
    scope,
    statement,
    text,
    uses,
)

_TAKE_SIZES = (
    "zeros",
    "ones",
    "randn",
    "rand",
    "empty",
    "full",
    "new_zeros",
    "view",
    "reshape",
    "expand",
    "repeat",
    "arange",
)


def _is_true(node: Any) -> bool:
    return node is not None and text(node) != "False"


def _feeding_output(fault: Fault) -> list[Any]:
    """What feeds the places. If they lead into no model, what feeds the result of each forward that may be at fault."""
    is_inside = any(enclosing(one, ast.ClassDef) for one in fault.feeding if isinstance(one, ast.Call))
    results = [] if is_inside else [one for forward in fault.forwards() for one in returned(forward)]
    return list(dict.fromkeys(fault.feeding + fault.flow.feeding(*results)))


def _is_size(value: Any) -> bool:
    """It is passed on or sliced by, as a size is, and is no divisor."""
    above = parent(value)
    if isinstance(above, ast.Assign):
        return any(map(_is_size, uses(text(above.targets[0]), scope(value))))
    if (
        isinstance(above, (ast.Tuple, ast.List))
        or isinstance(getattr(above, "op", None), ast.Mult)
        or callee(above) == "int"
    ):
        return _is_size(above)
    return isinstance(above, (ast.Call, ast.keyword, ast.Slice)) and callee(above) != "print"


def _padded_width(fault: Fault, patch: Patch, unpack: Any, other_axis: bool) -> str:
    function = scope(unpack)
    feeding = calls_among(fault.flow.feeding(*unpack.args[:1]), "pack_padded_sequence")
    packs = [one for one in feeding if scope(one) is function][:1]
    if not packs or (padded := argument(packs[-1], 0, "input")) is None:
        return next((f"{name}.size({int(not other_axis)})" for name in tensor_parameters(function)), "")
    axis = int(_is_true(argument(packs[-1], 2, "batch_first")) != other_axis)
    name = next((one.id for one in find(padded, ast.Name) if one.id not in ("self", *one.source.imports)), "")  # type: ignore[attr-defined]
    stores = [one for one in find(function, ast.Name) if one.id == name and isinstance(one.ctx, ast.Store)]
    if not any(
        packs[-1].lineno <= statement(one).end_lineno and one.lineno < statement(unpack).lineno for one in stores
    ):
        return f"{name}.size({axis})" if name else ""
    kept = (
        "total_length" if "total_length" not in {one.id for one in find(function, ast.Name)} else fresh(unpack, "width")
    )
    patch.insert_before(packs[-1], f"{kept} = {name}.size({axis})")
    return kept


def _longest_rows(function: Any) -> list[Any]:
    """Where it takes the largest of some lengths, with the conversions around that."""
    found = []
    for call in calls(function, "max"):
        is_method = isinstance(call.func, ast.Attribute) and not call.args and not call.keywords
        if is_method or (len(call.args) == 1 and not call.keywords and isinstance(call.args[0], ast.Name)):
            while (outer := enclosing(call, (ast.Call, ast.stmt))) and callee(outer) in ("int", "item"):
                call = outer
            found.append(call)
    return list(filter(_is_size, found))


@rule("shard-padded-length")
def total_length(fault: Fault) -> Iterator[Patch]:
    # A mask or a second sequence that meets the blamed one must get as wide.
    results = [one for function in fault.scopes if isinstance(function, ast.FunctionDef) for one in returned(function)]
    feeding = list(dict.fromkeys(_feeding_output(fault) + fault.flow.feeding(*results)))
    groups = fault.choices(calls_among(feeding, "pad_packed_sequence")) or [[]]
    longest = [one for one in _longest_rows(fault.scopes[0]) if one in feeding]
    for other_axis, unpacks, masks_too in itertools.product((False, True), groups, (False, True)):
        patch = Patch("take the width from the padded input" + ", with `total_length`" * bool(unpacks))
        for unpack in unpacks:
            is_open = (masks_too and longest) or not keyword(unpack, "total_length")
            if is_open and (width := _padded_width(fault, patch, unpack, other_axis)):
                patch.set_keyword(unpack, "total_length", width)
        for one in longest if masks_too else ():
            is_given = any(one in find(keyword(call, "total_length"), ast.Call) for call in unpacks)
            for name in tensor_parameters(scope(one))[:1] if not is_given else ():
                patch.replace(one, f"{name}.size({int(not other_axis)})")
        yield patch


def _sizes_in(nodes: list[Any]) -> dict[str, list[Any]]:
    """The constants and attributes that they use as sizes, by their text."""
    found: dict[str, list[Any]] = {}
    for call in calls_among(nodes, *_TAKE_SIZES):
        local = {one.id for one in find(scope(call), ast.Name) if isinstance(one.ctx, ast.Store)} | {
            *parameters(scope(call))
        }
        for size in (one for given in call.args for one in getattr(given, "elts", [given])):
            is_fixed = isinstance(size, ast.Attribute) or (isinstance(size, ast.Name) and size.id not in local)
            if is_fixed and enclosing(call, ast.ClassDef) and getattr(scope(call), "name", "__init__") != "__init__":
                found.setdefault(text(size), []).append(size)
    return dict(sorted(found.items(), key=lambda one: "batch" not in one[0].lower()))


@rule("fixed-batch-size")
def rows_from_input(fault: Fault) -> Iterator[Patch]:
    # The same number may be used again after the line where it first fails.
    results = [one for function in fault.scopes if enclosing(function, ast.ClassDef) for one in returned(function)]
    feeding = list(dict.fromkeys(_feeding_output(fault) + fault.flow.feeding(*results)))
    for name, sizes in list(_sizes_in(feeding).items())[:3]:
        patch = Patch(f"take the number of rows from the input, in place of `{name}`")
        for size in sizes:
            if inputs := tensor_parameters(scope(size)):
                patch.replace(size, f"{inputs[0]}.size(0)")
            else:
                _pass_rows(fault, patch, size, feeding)
        yield patch


def _pass_rows(fault: Fault, patch: Patch, size: Any, feeding: list[Any]) -> None:
    """To a method that has no tensor to count them in. Its other callers keep the old number."""
    method, rows = scope(size), fresh(size, "batch_size", "rows")
    callers = fault.calls(method.name)
    is_running = {*feeding, *fault.flow.reached(*fault.forwards())}
    passing = [one for one in fault.flow.callers(method) if one in is_running and tensor_parameters(scope(one))]
    if not passing or method.args.defaults or not method.args.args:
        return
    if len(passing) == len(callers):
        patch.replace(size, rows).surround(method.args.args[-1], "", f", {rows}")
    else:
        patch.replace(size, f"{rows} or {text(size)}").surround(method.args.args[-1], "", f", {rows}=None")
    for call in passing:
        patch.add_argument(call, f"{rows}={tensor_parameters(scope(call))[0]}.size(0)")


@rule("fixed-batch-size")
def rows_in_place_of_argument(fault: Fault) -> Iterator[Patch]:
    for forward in fault.forwards(fault.subject)[:1] if fault.subject else ():
        patch = Patch(f"take the number of rows from the input, in place of `{fault.subject}`")
        for use in filter(_is_size, uses(fault.subject, forward)):
            for name in [one for one in tensor_parameters(forward) if one != fault.subject][:1]:
                patch.replace(use, f"{name}.size(0)")
        yield patch


@rule("small-shard")
def squeeze_one_axis(fault: Fault) -> Iterator[Patch]:
    def is_bare(call: Any) -> bool:
        return not call.keywords and len(call.args) == int(receiver(call) is None or text(receiver(call)) == "torch")

    bare = list(filter(is_bare, calls_among(_feeding_output(fault), "squeeze")))
    in_models = [call for call in bare if enclosing(call, ast.ClassDef)] or bare
    for axis, chosen in itertools.product(("-1", "1", "0"), fault.choices(in_models)):
        patch = Patch("name the axis that `squeeze` removes, so that one row keeps its own")
        for call in chosen:
            patch.add_argument(call, axis)
        yield patch
