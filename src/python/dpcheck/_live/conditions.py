"""The user's conditions that may come out differently on each rank, and forcing them on one.

The first run notes what the names in each condition hold. Where that differs between the ranks, a copy of the source
runs in which the condition reports its operands, and can be given the other answer. Whatever the script then does to
agree on it, such as reducing a flag, happens as it would.
"""

from __future__ import annotations

import ast
import builtins
import collections
import dataclasses
import datetime
import functools
import linecache
import numbers
import tokenize
import types
import zlib
from collections.abc import Iterator
from typing import Any

import torch

from .._adapter import frames
from .._schema import ConditionEntry, HandlerEntry, Repair
from . import examples
from .run import Run, site_at, users_frames

_TIMES_NOTED = 8
_PREDICATES = {"isnan", "isinf", "isfinite", "any", "all"}
_CONVERSIONS = {"bool", "int", "float", "long", "item", "tensor", "as_tensor", "to", "cuda", "cpu"}
_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq)
_UNSTEADY = {"time", "datetime", "random"}  # modules
_CATCHES_SHORTAGE = {"RuntimeError", "OutOfMemoryError", "Exception", "BaseException"}
_UPDATE_OF_SHORTAGE = 2


def _called(node: ast.AST) -> str:
    return getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


def _subjects(call: ast.Call) -> list[ast.expr]:
    """Its first argument, or what its method is called on."""
    owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    return owner if not call.args or _called(call) in ("to", "cuda") else call.args[:1]


def _conditions_in(node: ast.expr) -> Iterator[ast.expr]:
    if (isinstance(node, ast.Compare) and isinstance(node.ops[0], _ORDERINGS)) or _called(node) in _PREDICATES:
        yield node
        return
    inner: list[ast.expr] = []
    if isinstance(node, (ast.BoolOp, ast.List)):
        inner = node.values if isinstance(node, ast.BoolOp) else node.elts
    elif isinstance(node, (ast.UnaryOp, ast.IfExp)):
        inner = [node.operand if isinstance(node, ast.UnaryOp) else node.test]
    elif isinstance(node, ast.Call) and _called(node) in _CONVERSIONS:
        inner = _subjects(node)
    for one in inner:
        yield from _conditions_in(one)


def _operands(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.Compare):
        inner = [node.left, *node.comparators]
    elif isinstance(node, ast.Call) and _called(node) in _PREDICATES:
        inner = _subjects(node)
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, (ast.Not, ast.Invert)):
        inner = [node.operand]
    else:
        return [] if isinstance(node, (ast.Constant, ast.GeneratorExp, ast.Starred, ast.NamedExpr)) else [node]
    return [operand for one in inner for operand in _operands(one)]


@dataclasses.dataclass
class _Condition:
    node: ast.expr
    is_assigned: bool  # so that it may well be a mask
    entry: ConditionEntry


@functools.cache
def _tree(file: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _find(file: str) -> dict[int, list[_Condition]]:
    """By the first line of their statement."""
    found: dict[int, list[_Condition]] = {}
    for statement in ast.walk(_tree(file)):
        if isinstance(statement, (ast.If, ast.While, ast.Assign, ast.AugAssign, ast.Return)):
            asked = statement.test if isinstance(statement, (ast.If, ast.While)) else statement.value
            for node in _conditions_in(asked) if asked is not None else ():
                number = zlib.crc32(repr((file, node.lineno, node.col_offset)).encode()) >> 1
                site = [frames.file_of(file), node.lineno, "", ""]
                entry = ConditionEntry(site=site, number=number, values=[], is_floating=[], times=0)
                is_assigned = not isinstance(statement, (ast.If, ast.While)) and _called(node) not in ("any", "all")
                found.setdefault(asked.lineno, []).append(_Condition(node, is_assigned, entry))  # type: ignore[union-attr]
    return found


def _instrumented(file: str, conditions: list[_Condition]) -> bytes:
    calls = [(one.node, f"_dpcheck.decide({one.entry.number}, ") for one in conditions]
    calls += [(operand, f"_dpcheck.see({one.entry.number}, ") for one in conditions for operand in _operands(one.node)]
    return with_calls(file, calls)


def with_calls(file: str, calls: list[tuple[ast.expr, str]]) -> bytes:
    """The source with each expression as the last argument of a call, an outer one first. No line moves."""
    with tokenize.open(file) as source:
        lines, encoding = [line.encode() for line in source], source.encoding
    insertions = []
    for depth, (node, call) in enumerate(calls):
        insertions.append((node.lineno, node.col_offset, depth, f" {call}("))
        insertions.append((node.end_lineno or 0, node.end_col_offset or 0, -1, "))"))
    for line, column, _, text in sorted(insertions, reverse=True):
        lines[line - 1] = lines[line - 1][:column] + text.encode() + lines[line - 1][column:]
    return b"".join(lines).decode().encode(encoding)


def value_of(node: ast.expr, frame: types.FrameType) -> Any:
    """Of a name or of its attributes, without running any code."""
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id))
    owner = value_of(node.value, frame) if isinstance(node, ast.Attribute) else None
    return getattr(owner, "__dict__", {}).get(getattr(node, "attr", ""))


def enclosing(frame: types.FrameType, kinds: Any) -> list[Any]:
    """The statements of these kinds in its function that have its current line in their body."""
    return [
        one
        for one in ast.walk(_tree(frame.f_code.co_filename))
        if isinstance(one, kinds)
        and frame.f_code.co_firstlineno <= one.body[0].lineno <= frame.f_lineno <= one.body[-1].end_lineno
    ]


def _catches_shortage(handler: ast.ExceptHandler) -> bool:
    names = {getattr(one, "attr", getattr(one, "id", "")) for one in ast.walk(handler.type or ast.Name("Exception"))}
    return bool(names & _CATCHES_SHORTAGE)


class Conditions:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._of_files: dict[str, dict[int, list[_Condition]]] = {}
        self._watched: dict[int, ConditionEntry] = {}  # in a copy
        self._operands: list[Any] = []
        self._noted: collections.Counter[tuple[int, bool]] = collections.Counter()
        self._has_looked = False
        run.at_finish.append(self._note)
        vars(builtins)["_dpcheck"] = self

    def _digest(self, value: Any) -> tuple[int, bool]:
        """And whether it is floating. 0 for what cannot be told apart without running its code."""
        if type(value) is torch.Tensor and value.layout == torch.strided and not value.is_meta:
            return hash(self._run.native.digest(value)), value.is_floating_point()
        if isinstance(value, (numbers.Number, datetime.datetime, datetime.timedelta)):
            return examples.digest(repr(value).encode()), not isinstance(value, numbers.Integral)
        if type(value).__name__ == "ndarray":
            return examples.digest(value.tobytes()), value.dtype.kind == "f"
        return len(value) if type(value) is list else 0, False

    def _count(self, entry: ConditionEntry) -> bool:
        """Whether this time's values are wanted.

        Ranks may begin at different lines, as when one evaluates first, so the count starts anew after a backward.
        """
        entry.times += 1
        key = entry.number, self._run.backwards > 0
        if self._noted[key] == 0:
            entry.values.clear()
        self._noted[key] += 1
        return self._noted[key] <= _TIMES_NOTED

    def _add(self, entry: ConditionEntry, values: list[Any]) -> None:
        digests = list(map(self._digest, values))
        entry.values.append([digest for digest, _ in digests])
        entry.is_floating = [is_floating for _, is_floating in digests]

    def before_line(self, frame: types.FrameType) -> None:
        run, file = self._run, frame.f_code.co_filename
        if not run.active or run.world == 1 or not run.settings.first:
            return
        if file not in self._of_files:
            self._of_files[file] = _find(file)
        for one in self._of_files[file].get(frame.f_lineno, ()):
            if not self._count(one.entry):
                continue
            parts = [part for part in ast.walk(one.node) if isinstance(part, (ast.Name, ast.Attribute))]
            values = [value_of(part, frame) for part in parts]
            if one.is_assigned and any(isinstance(value, torch.Tensor) and value.numel() != 1 for value in values):
                continue
            homes = {value.__name__ if isinstance(value, types.ModuleType) else None for value in values}
            homes |= {value.__module__ for value in values if isinstance(value, (type, types.BuiltinFunctionType))}
            self._add(one.entry, [*values, *[float(run.rank)] * bool(homes & _UNSTEADY)])

    def see(self, _: int, value: Any) -> Any:
        self._operands.append(value)
        return value

    def decide(self, number: int, answer: Any) -> Any:
        run, operands, self._operands = self._run, self._operands, []
        is_tensor = isinstance(answer, torch.Tensor) and answer.numel() == 1
        if not run.active or run.step < 0 or not (is_tensor or type(answer).__name__ in ("bool", "bool_")):
            return answer
        entry = self._watched.setdefault(number, ConditionEntry(number=number, values=[], is_floating=[], times=0))
        if self._count(entry):
            self._add(entry, operands)
        forced = run.trial.repairs.get(Repair.FORCE_BRANCH)
        if forced is None or forced.numbers[0] != number or run.rank != 0 or entry.times < forced.numbers[1]:
            return answer
        # It is negated once, or else held at one answer from then on.
        if len(forced.numbers) == 2 and entry.times > forced.numbers[1]:
            return answer
        given = bool(forced.numbers[2]) if len(forced.numbers) > 2 else not answer
        return torch.full_like(answer, given) if is_tensor else given

    def before_call(self, trains: bool) -> None:
        run = self._run
        if not trains or self._has_looked or run.update < _UPDATE_OF_SHORTAGE or not run.watches or run.world == 1:
            return
        self._has_looked = True
        stack = users_frames()
        for depth, frame in enumerate(stack):
            for guard in reversed(enclosing(frame, ast.Try)):
                loops = [one for one in enclosing(frame, (ast.For, ast.While)) if one.lineno < guard.lineno]
                is_in_loop = loops or any(enclosing(outer, (ast.For, ast.While)) for outer in stack[depth + 1 :])
                if is_in_loop and (handler := next(filter(_catches_shortage, guard.handlers), None)) is not None:
                    run.note(HandlerEntry(site=site_at(frame.f_code, handler.lineno)))
                    if run.has(Repair.RAISE_SHORTAGE) and run.rank == 0:
                        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")
                    return

    def _note(self) -> None:
        run = self._run
        for entry in self._watched.values():
            run.note(entry)
        for place, (file, by_line) in enumerate(self._of_files.items()):
            seen = [one for conditions in by_line.values() for one in conditions if one.entry.values]
            if seen and run.rank == 0:
                with open(copy := run.stored("source", place), "wb") as target:
                    target.write(_instrumented(file, seen))
            for one in seen:
                one.entry.copy = copy if run.rank == 0 else ""
                run.note(one.entry)
