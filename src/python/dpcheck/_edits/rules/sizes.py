"""Sizes that must come from the input: padded widths, numbers of rows, and axes of one row."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from ..fault import Fault, rule
from ..idioms import tensor_parameters
from ..patch import Patch, fresh
from ..source import argument, callee, calls, enclosing, find, keyword, parameters, scope, statement, text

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


def _padded_width(patch: Patch, unpack: Any, other_axis: bool) -> str:
    function = scope(unpack)
    packs = [one for one in calls(function, "pack_padded_sequence") if one.lineno <= unpack.end_lineno]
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
    return found


@rule("shard-padded-length")
def total_length(fault: Fault) -> Iterator[Patch]:
    owner = enclosing(fault.places[0], ast.ClassDef) or fault.scopes[0]
    unpacks = calls(owner, "pad_packed_sequence") or fault.calls("pad_packed_sequence")[:1]
    longest = _longest_rows(fault.scopes[0])
    for other_axis in (False, True):
        for masks_too in (False, True) if longest else (False,):
            patch = Patch("take the width from the padded input" + ", with `total_length`" * bool(unpacks))
            for unpack in unpacks:
                if (masks_too or not keyword(unpack, "total_length")) and (
                    width := _padded_width(patch, unpack, other_axis)
                ):
                    patch.set_keyword(unpack, "total_length", width)
            for one in longest if masks_too else ():
                is_given = any(one in find(keyword(call, "total_length"), ast.Call) for call in unpacks)
                for name in tensor_parameters(scope(one))[:1] if not is_given else ():
                    patch.replace(one, f"{name}.size({int(not other_axis)})")
            yield patch


def _sizes_in(root: Any) -> dict[str, list[Any]]:
    """The constants and attributes that it uses as sizes, by their text."""
    found: dict[str, list[Any]] = {}
    for call in calls(root, *_TAKE_SIZES):
        local = {one.id for one in find(scope(call), ast.Name) if isinstance(one.ctx, ast.Store)} | {
            *parameters(scope(call))
        }
        for size in (one for given in call.args for one in getattr(given, "elts", [given])):
            is_fixed = isinstance(size, ast.Attribute) or (isinstance(size, ast.Name) and size.id not in local)
            if is_fixed and getattr(scope(call), "name", "__init__") != "__init__":
                found.setdefault(text(size), []).append(size)
    return dict(sorted(found.items(), key=lambda one: "batch" not in one[0].lower()))


@rule("fixed-batch-size")
def rows_from_input(fault: Fault) -> Iterator[Patch]:
    for forward in fault.forwards():
        for name, uses in list(_sizes_in(enclosing(forward, ast.ClassDef)).items())[:3]:
            patch = Patch(f"take the number of rows from the input, in place of `{name}`")
            for use in uses:
                function = scope(use)
                if inputs := tensor_parameters(function):
                    patch.replace(use, f"{inputs[0]}.size(0)")
                elif tensor_parameters(forward) and not function.args.defaults:
                    rows = fresh(use, "batch_size", "rows")
                    patch.replace(use, rows).surround(
                        function.args.args[-1], "", f", {rows}={name}" if "self" not in name else f", {rows}"
                    )
                    for call in calls(forward, function.name):
                        patch.add_argument(call, f"{rows}={tensor_parameters(forward)[0]}.size(0)")
            yield patch


@rule("fixed-batch-size")
def rows_in_place_of_argument(fault: Fault) -> Iterator[Patch]:
    for forward in fault.forwards(fault.subject)[:1] if fault.subject else ():
        patch = Patch(f"take the number of rows from the input, in place of `{fault.subject}`")
        for use in find(forward, ast.Name):
            for name in tensor_parameters(forward)[:1] if use.id == fault.subject else ():
                patch.replace(use, f"{name}.size(0)")
        yield patch


@rule("small-shard")
def squeeze_one_axis(fault: Fault) -> Iterator[Patch]:
    def is_bare(call: Any) -> bool:
        return not call.keywords and len(call.args) == int(
            text(call.func.value) == "torch" if isinstance(call.func, ast.Attribute) else 1
        )

    bare = [call for call in fault.calls("squeeze") if is_bare(call)]
    in_models = [call for call in bare if enclosing(call, ast.ClassDef)] or bare
    for chosen in (in_models, in_models[:1]):
        for axis in ("-1", "1", "0"):
            patch = Patch("name the axis that `squeeze` removes, so that one row keeps its own")
            for call in chosen:
                patch.add_argument(call, axis)
            yield patch
