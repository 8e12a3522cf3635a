"""What passes through DataParallel, which cuts and joins tensors along one axis. Both sides of the call change."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from ..fault import Fault, rule
from ..idioms import is_repeatable
from ..patch import DoesNotFit, Patch, fresh, quoted
from ..source import (
    argument,
    assignments,
    callee,
    calls,
    enclosing,
    find,
    first_statement,
    operand,
    parameters,
    parent,
    returned,
    scope,
    statement,
    text,
)


def _passed(fault: Fault) -> Iterator[tuple[Any, str, list[Any]]]:
    """A forward that takes the finding's subject, that parameter, and what each call of the model gives for it."""
    name = re.split(r"[.\[]", fault.subject)[0]
    for forward in fault.forwards(name) if name else ():
        given = [argument(call, parameters(forward).index(name), name) for call in fault.callers(forward)]
        if given and all(given):
            yield forward, name, given


def _returned(forward: Any, subject: str) -> list[Any]:
    place = re.fullmatch(r"output\[(\d+)\].*", subject)
    values = returned(forward)
    if place and not all(isinstance(one, ast.Tuple) and int(place[1]) < len(one.elts) for one in values):
        raise DoesNotFit
    return [one.elts[int(place[1])] for one in values] if place else values


def _transpose(patch: Patch, node: Any, is_pair: bool) -> None:
    if is_pair and not isinstance(node, ast.Tuple):
        patch.surround(node, "tuple(part.transpose(0, 1) for part in ", ")")
    for part in () if is_pair and not isinstance(node, ast.Tuple) else getattr(node, "elts", [node]):
        patch.append(part, ".transpose(0, 1)")


@rule("wrong-split-axis")
def split_other_axis(fault: Fault) -> Iterator[Patch]:
    if not any(len(parameters(forward)) == 1 for forward in fault.forwards(fault.subject)[:1]):
        return
    tree = fault.main.tree if fault.main and not fault.is_script else None
    models = [one for one in find(tree, ast.FunctionDef) if one.name == "model" and parent(one) is tree]
    for wrapper in fault.wrappers("DataParallel") or [None]:
        patch = Patch("have the wrapper split axis 1, where the rows are")
        if wrapper and (fault.is_script or getattr(scope(wrapper), "name", "") == "wrap"):
            patch.set_keyword(wrapper, "dim", "1")
        for model in models if not assignments(tree, "batch_dim") else ():
            patch.insert_before(model, "batch_dim = 1", "", "")
        yield patch


@rule("wrong-split-axis")
def pass_rows_first(fault: Fault) -> Iterator[Patch]:
    is_pair = "[" in fault.subject
    for forward, name, given in _passed(fault):
        patch = Patch(f"pass `{name}` with its rows first, and transpose it back inside forward")
        back = (
            f"tuple(part.transpose(0, 1).contiguous() for part in {name})"
            if is_pair
            else f"{name}.transpose(0, 1).contiguous()"
        )
        patch.insert_before(first_statement(forward), f"{name} = {back}")
        for one in given:
            _transpose(patch, one, is_pair)
        yield patch


@rule("wrong-gather-axis")
def return_rows_first(fault: Fault) -> Iterator[Patch]:
    places = [int(one) for one in re.findall(r"\[(\d+)\]", fault.subject)]
    for forward in fault.forwards():
        patch = Patch(f"return `{fault.subject}` with its rows first, and transpose it back after the call")
        for value in _returned(forward, fault.subject):
            _transpose(patch, value, len(places) > 1)
        for call in fault.callers(forward):
            target = getattr(parent(call), "targets", [None])[0]
            if not places:
                patch.append(call, ".transpose(0, 1)")
            elif isinstance(target, ast.Tuple) and places[0] < len(target.elts):
                for part in getattr(kept := target.elts[places[0]], "elts", [kept]):
                    is_pair = len(places) > 1 and part is kept
                    back = (
                        f"tuple(part.transpose(0, 1) for part in {text(part)})"
                        if is_pair
                        else f"{text(part)}.transpose(0, 1)"
                    )
                    patch.insert_after(call, *[f"{text(part)} = {back}"] * (text(part) != "_"))
            else:
                raise DoesNotFit
        yield patch


@rule("unsplit-input")
def pass_as_tensor(fault: Fault) -> Iterator[Patch]:
    for forward, name, given in _passed(fault):
        patch = Patch(f"pass `{name}` as a tensor, which the wrapper cuts by row")
        for one in given:
            patch.surround(one, f"{patch.name(one, 'torch')}.as_tensor(", ")")
        uses = [one for one in find(forward, ast.Name) if one.id == name]
        if all(callee(parent(one)) == "pack_padded_sequence" for one in uses):
            for one in uses:
                patch.append(one, ".cpu()")
        else:
            patch.insert_before(first_statement(forward), f"{name} = {name}.tolist()")
        yield patch


@rule("shared-input-split")
def one_copy_for_each_row(fault: Fault) -> Iterator[Patch]:
    for forward, name, given in _passed(fault):
        patch = Patch(f"pass one view of `{name}` for each row, and take the first inside forward")
        for one in given:
            rows = next((other for other in getattr(parent(one), "args", ()) if other is not one), None)
            if rows is None or isinstance(rows, ast.Starred) or not (is_repeatable(rows) and is_repeatable(one)):
                raise DoesNotFit
            patch.append(one, f".expand(len({text(rows)}), *{operand(one)}.shape)")
        yield patch.insert_before(first_statement(forward), f"{name} = {name}[0]")


def _is_packed_alike(given: Any, made: Any, options: list[str]) -> bool:
    """With these options, from variables that still hold the same at the model's call."""
    names = {one.id for part in made.args[:2] for one in find(part, ast.Name)}
    stores = [one for one in find(scope(given), ast.Name) if isinstance(one.ctx, ast.Store) and one.id in names]
    is_current = made is given or not any(made.lineno <= one.lineno < statement(given).lineno for one in stores)
    return scope(made) is scope(given) and is_current and [*map(text, (*made.args[2:], *made.keywords))] == options


@rule("packed-input")
def pack_inside_forward(fault: Fault) -> Iterator[Patch]:
    for forward, name, given in _passed(fault):
        packs = [one if isinstance(one, ast.Call) else fault.definition(one) for one in given]
        if any(callee(one) != "pack_padded_sequence" or len(one.args) < 2 for one in packs) or any(
            isinstance(parent(one), ast.keyword) for one in given
        ):
            continue
        patch = Patch("pass the padded rows and their lengths, and pack them inside forward")
        lengths = (
            "lengths"
            if "lengths" not in {*parameters(forward), *(one.id for one in find(forward, ast.Name))}
            else fresh(forward, "lengths")
        )
        options = [text(one) for one in (*packs[0].args[2:], *packs[0].keywords)]
        if "batch_first=True" not in options and options[:1] != ["True"]:
            continue
        if not all(_is_packed_alike(one, made, options) for one, made in zip(given, packs, strict=True)):
            continue
        patch.surround(next(one for one in forward.args.args if one.arg == name), "", f", {lengths}")
        pack = patch.name(forward, "torch.nn.utils.rnn.pack_padded_sequence")
        patch.insert_before(
            first_statement(forward), f"{name} = {pack}({', '.join([name, f'{lengths}.cpu()', *options])})"
        )
        for one, made in zip(given, packs, strict=True):
            patch.replace(one, f"{text(made.args[0])}, {text(made.args[1])}")
            uses = [use for use in find(scope(one), ast.Name) if use.id == text(one)]
            if one is not made and len(uses) == 2:
                patch.remove(made)
        yield patch


@rule("ungatherable-output")
def return_tensors(fault: Fault) -> Iterator[Patch]:
    for forward in fault.forwards():
        values, callers = _returned(forward, "output"), fault.callers(forward)
        if len(values) != 1 or not isinstance(made := values[0], ast.Call) or not callee(made)[:1].isupper():
            continue
        if any(call.source is not forward.source for call in callers) or (made.args and made.keywords):
            continue
        patch = Patch(f"return tensors, and make the `{callee(made)}` after the call")
        named = ", ".join(f"{quoted(made, one.arg or '')}: {text(one.value)}" for one in made.keywords)
        patch.replace(made, f"{{{named}}}" if named else ", ".join(map(text, made.args)) + "," * (len(made.args) == 1))
        for call in callers:
            patch.surround(call, f"{text(made.func)}({'**' if named else '*'}", ")")
        yield patch


@rule("replica-state-lost")
def write_in_place(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    buffers = {
        f"self.{call.args[0].value!s}"
        for owner in fault.flow.lineage(enclosing(place, ast.ClassDef))
        for call in calls(owner, "register_buffer")
        if call.args and isinstance(call.args[0], ast.Constant)
    }
    if not fault.has_ranks and isinstance(place, ast.Assign) and len(place.targets) == 1:
        patch, target = (
            Patch("write into the buffer in place, since a replica's own attributes are thrown away"),
            text(place.targets[0]),
        )
        # Another name for the old tensor would get the new values too.
        is_aliased = any(text(one.value) == target for one in find(scope(place), ast.Assign))
        if target in buffers and not is_aliased:
            yield patch.replace(place, f"{target}.copy_({text(place.value)})")
