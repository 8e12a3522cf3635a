"""Edits of source ranges. What they do not touch stays as it is, to the byte."""

from __future__ import annotations

import ast
import itertools
from typing import Any

from .source import (
    Source,
    block_of,
    enclosing,
    find,
    indent_of,
    keyword,
    operand,
    source_of,
    span,
    statement,
    text,
)

_USUAL_IMPORTS = {
    "torch.distributed": "import torch.distributed as dist",
    "torch.distributed.nn.functional.all_gather": "from torch.distributed.nn.functional import all_gather",
    "torch.distributed.nn.functional.all_reduce": "from torch.distributed.nn.functional import all_reduce",
    "torch.utils.data.DistributedSampler": "from torch.utils.data import DistributedSampler",
}


class DoesNotFit(Exception):
    """The source has a shape that this edit cannot be made in."""


class Patch:
    """Each method returns the patch, so that a rule can yield it in one line."""

    def __init__(self, title: str) -> None:
        self.title = title  # what the fix is, in the words of the report
        self.is_unsafe = False  # if so, it changes nothing
        self._edits: dict[Source, list[tuple[int, int, str]]] = {}
        self._imports: dict[Source, dict[str, None]] = {}

    def _edit(self, source: Source, start: int, end: int, new: str) -> Patch:
        if (start, end, new) not in self._edits.setdefault(source, []):
            self._edits[source].append((start, end, new))
        return self

    def replace(self, node: ast.AST, new: str) -> Patch:
        return self._edit(source_of(node), *span(node), new)

    def surround(self, node: ast.AST, before: str, after: str) -> Patch:
        """Other edits may lie inside."""
        start, end = span(node)
        return self._edit(source_of(node), start, start, before)._edit(source_of(node), end, end, after)

    def append(self, node: ast.AST, suffix: str) -> Patch:
        """A method's call, or a factor."""
        is_tight = operand(node) == text(node)
        return self.surround(node, "" if is_tight else "(", suffix if is_tight else ")" + suffix)

    def add_argument(self, call: Any, new: str) -> Patch:
        source, given = source_of(call), [*call.args, *call.keywords]
        if not given:
            return self._edit(source, span(call)[1] - 1, span(call)[1] - 1, new)
        last = max(given, key=span)
        if "=" not in new and call.keywords:
            raise DoesNotFit
        # The last argument may stand in parentheses of its own.
        end = span(last)[1] + source.text[span(last)[1] : span(call)[1] - 1].partition("#")[0].rfind(")") + 1
        has_own_line = len(given) > 1 and source.lines[last.lineno - 1].lstrip().startswith(text(last).split()[0])
        return self._edit(source, end, end, f",{source.newline + indent_of(last) if has_own_line else ' '}{new}")

    def set_keyword(self, call: ast.Call, name: str, value: str) -> Patch:
        known = keyword(call, name)
        return self.replace(known.value, value) if known else self.add_argument(call, f"{name}={value}")

    def _lines_of(self, node: ast.AST) -> tuple[Any, int, int]:
        """Its statement, which must have its lines to itself."""
        own, source = statement(node), source_of(node)
        first = min(one.lineno for one in (own, *getattr(own, "decorator_list", ())))
        rest = source.text[span(own)[1] : source.starts[own.end_lineno]].strip()
        if span(own)[0] != source.starts[own.lineno - 1] + len(indent_of(own)) or rest.startswith(";"):
            raise DoesNotFit
        if text(own).startswith("elif"):
            raise DoesNotFit
        return own, source.starts[first - 1], source.starts[own.end_lineno]

    @staticmethod
    def _block(beside: ast.AST, lines: tuple[str, ...]) -> str:
        """A tab at the start of a line stands for one more level."""
        source = source_of(beside)
        levels = (line.replace("\t", source.indent) for line in lines)
        return "".join((indent_of(beside) + line if line else "") + source.newline for line in levels)

    def insert_before(self, node: ast.AST, *lines: str) -> Patch:
        own, start, _ = self._lines_of(node)
        return self._edit(source_of(own), start, start, self._block(own, lines))

    def insert_after(self, node: ast.AST, *lines: str) -> Patch:
        own, _, end = self._lines_of(node)
        source = source_of(own)
        ending = "" if source.text[:end].endswith(("\n", "\r")) else source.newline
        return self._edit(source, end, end, ending + self._block(own, lines))

    def remove(self, node: ast.AST) -> Patch:
        own, start, end = self._lines_of(node)
        return self.replace(own, "pass") if block_of(own) == [own] else self._edit(source_of(own), start, end, "")

    def _shifted_lines(self, own: Any, first: int) -> list[int]:
        """Those whose indentation means something: not the blank ones, nor those inside a string."""
        strings = [one for one in find(own, ast.expr) if isinstance(one, (ast.Constant, ast.JoinedStr))]
        inside = {line for one in strings for line in range(one.lineno + 1, (one.end_lineno or 0) + 1)}
        lines = source_of(own).lines
        return [line for line in range(first, own.end_lineno + 1) if lines[line - 1].strip() and line not in inside]

    def put_under(self, node: ast.AST, header: str) -> Patch:
        own, source = statement(node), source_of(node)
        self.insert_before(own, header)
        for line in self._shifted_lines(own, own.lineno):
            self._edit(source, source.starts[line - 1], source.starts[line - 1], source.indent)
        return self

    def drop_condition(self, branch: ast.If) -> Patch:
        source, (_, start, _) = source_of(branch), self._lines_of(branch)
        if branch.orelse:
            raise DoesNotFit
        self._lines_of(branch.body[0])
        first = (branch.test.end_lineno or 0) + 1
        self._edit(source, start, source.starts[first - 1], "")
        for line in self._shifted_lines(branch, first):
            if source.lines[line - 1].startswith(inner := indent_of(branch.body[0])):
                self._edit(source, source.starts[line - 1], source.starts[line - 1] + len(inner), indent_of(branch))
        return self

    def name(self, beside: ast.AST, wanted: str) -> str:
        """How that file says `wanted`, which it imports if it must."""
        source = source_of(beside)
        visible = {
            name: meaning
            for name, meaning in source.imports.items()
            if any(_binds(one, name, beside) for one in find(source.tree, ast.stmt))
        }
        # Importing torch does not load the differentiable collectives.
        roots = [one for one in visible if f"{wanted}.".startswith(f"{visible[one]}.")]
        roots = [one for one in roots if ".distributed.nn" not in wanted or ".distributed.nn" in visible[one]]
        usual = _USUAL_IMPORTS.get(wanted, "")
        is_free = usual and usual.split()[-1] not in {*source.names, *source.imports}
        best = max(roots, key=lambda one: len(visible[one]), default=None)
        is_spelled_out = wanted in map(text, find(source.tree, ast.Attribute))
        if best is not None and (visible[best] != "torch" or not is_free or is_spelled_out):
            return best + wanted[len(visible[best]) :]
        module = "torch.distributed.nn.functional" if ".distributed.nn" in wanted else wanted.partition(".")[0]
        self._imports.setdefault(source, {})[usual if is_free else f"import {module}"] = None
        return usual.split()[-1] if is_free else wanted

    def _add_import(self, source: Source, line: str) -> None:
        """Among its like, as an import sorter would have it."""
        known = [one for one in source.tree.body if isinstance(one, (ast.Import, ast.ImportFrom))]
        known = [one for one in known if "__future__" not in text(one)]
        if not known:
            raise DoesNotFit
        module, name = line.split()[1], line.split()[-1]
        for one in known if line.startswith("from ") else ():
            if isinstance(one, ast.ImportFrom) and (one.module, one.level) == (module, 0) and "*" not in text(one):
                self.surround(one.names[-1], "", f", {name}")
                return
        package = module.partition(".")[0]
        alike = [one for one in known if text(one).split()[1].partition(".")[0] == package]
        earlier = [one for one in alike if (text(one)[0] == "f", text(one)) < (line[0] == "f", line)]
        if earlier:
            self.insert_after(earlier[-1], line)
        else:
            self.insert_before((alike or known)[0], line)

    def apply(self) -> dict[str, bytes]:
        """The new content of each file."""
        if self.is_unsafe:
            return {}
        for source, lines in self._imports.items():
            for line in lines:
                self._add_import(source, line)
        changed = {}
        for source, edits in self._edits.items():
            ordered = sorted(edits, key=lambda edit: edit[:2])
            if any(one[1] > following[0] for one, following in itertools.pairwise(ordered)):
                raise DoesNotFit
            new = source.text
            for start, end, replacement in reversed(ordered):
                new = new[:start] + replacement + new[end:]
            try:
                ast.parse(new)
            except SyntaxError:
                raise DoesNotFit from None
            if new != source.text:
                changed[source.path] = new.encode(source.encoding)
        return changed


def _binds(node: ast.stmt, name: str, beside: ast.AST) -> bool:
    """An import in another function is of no use."""
    if not isinstance(node, (ast.Import, ast.ImportFrom)):
        return False
    function = enclosing(node, ast.FunctionDef)
    is_visible = function is None or function is enclosing(beside, ast.FunctionDef)
    return is_visible and any((one.asname or one.name.partition(".")[0]) == name for one in node.names)


def fresh(beside: ast.AST, *wishes: str) -> str:
    """A name that the file does not use."""
    numbered = (f"{wishes[0]}_{number}" for number in itertools.count(2))
    source = source_of(beside)
    return next(one for one in itertools.chain(wishes, numbered) if one not in {*source.names, *source.imports})


def quoted(beside: ast.AST, words: str) -> str:
    return source_of(beside).quote + words + source_of(beside).quote
