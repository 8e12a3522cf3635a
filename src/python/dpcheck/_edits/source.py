"""A file of the user's, parsed, with the exact place of every node in its text."""

from __future__ import annotations

import ast
import io
import itertools
import re
import tokenize
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Node = TypeVar("Node", bound=ast.AST)
SCOPES = (ast.FunctionDef, ast.Module)
LOOPS = (ast.For, ast.While)


class Source:
    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        self.text = data.decode(self.encoding)
        self.lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", self.text)
        self.starts = [0, *itertools.accumulate(map(len, self.lines))]
        self.newline = "\r\n" if self.lines and self.lines[0].endswith("\r\n") else "\n"
        self.tree = ast.parse(self.text)
        self.imports: dict[str, str] = {}  # what each name stands for
        for node in ast.walk(self.tree):
            vars(node)["source"] = self
            for child in ast.iter_child_nodes(node):
                vars(child)["parent"] = node
            for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
                if isinstance(node, ast.ImportFrom):
                    self.imports[alias.asname or alias.name] = f"{node.module}.{alias.name}"
                else:
                    root = alias.name.partition(".")[0]
                    self.imports[alias.asname or root] = alias.name if alias.asname else root
        bodies = (node.body[0] for node in ast.walk(self.tree) if isinstance(node, (ast.FunctionDef, ast.For, ast.If)))
        self.indent = next((indent_of(one) for one in bodies if indent_of(one)), "    ")
        self.quote = "'" if self.text.count("'") > self.text.count('"') else '"'
        self.names = {name for one in ast.walk(self.tree) if (name := getattr(one, "id", getattr(one, "arg", None)))}

    def offset(self, line: int, column: int) -> int:
        """Python counts columns in bytes of UTF-8."""
        return self.starts[line - 1] + len(self.lines[line - 1].encode()[:column].decode())


def source_of(node: ast.AST) -> Source:
    source: Source = vars(node)["source"]
    return source


def parent(node: ast.AST) -> Any:
    return vars(node).get("parent")


def span(node: Any) -> tuple[int, int]:
    source = source_of(node)
    return source.offset(node.lineno, node.col_offset), source.offset(node.end_lineno, node.end_col_offset)


def text(node: ast.AST) -> str:
    return source_of(node).text[slice(*span(node))]


def operand(node: ast.AST) -> str:
    """Its text, in parentheses if a dot or an operator beside it would need them."""
    is_tight = isinstance(node, (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.List))
    return text(node) if is_tight else f"({text(node)})"


def indent_of(node: Any) -> str:
    line: str = source_of(node).lines[node.lineno - 1]
    return line[: len(line) - len(line.lstrip(" \t"))]


def ancestors(node: ast.AST) -> Iterator[Any]:
    while (node := parent(node)) is not None:
        yield node


def enclosing(node: ast.AST, kinds: Any) -> Any:
    return next((one for one in ancestors(node) if isinstance(one, kinds)), None)


def statement(node: ast.AST) -> Any:
    return node if isinstance(node, ast.stmt) else enclosing(node, ast.stmt)


def scope(node: ast.AST) -> Any:
    return node if isinstance(node, SCOPES) else enclosing(node, SCOPES)


def conditions(node: ast.AST) -> list[Any]:
    """The branches that it lies in, but for the test of `__name__`."""
    branches = [one for one in ancestors(node) if isinstance(one, (ast.If, ast.IfExp))]
    return [one for one in branches if "__name__" not in text(one.test)]


def block_of(own: ast.stmt) -> list[Any]:
    """The statements beside it, and itself."""
    return next(one for one in vars(parent(own)).values() if isinstance(one, list) and own in one)


def head(own: ast.stmt) -> list[Any]:
    """Its expressions, without those of the statements inside it."""
    return [one for one in find(own, ast.expr) if statement(one) is own]


def returned(function: ast.FunctionDef) -> list[Any]:
    results: list[Any] = [*find(function, ast.Return), *find(function, ast.Yield), *find(function, ast.YieldFrom)]
    return [one.value for one in results if one.value and scope(one) is function]


def uses(name: str, within: ast.AST) -> list[Any]:
    """Where a variable or an attribute is read."""
    found: list[Any] = [*find(within, ast.Name), *find(within, ast.Attribute)]
    return [one for one in found if isinstance(one.ctx, ast.Load) and text(one) == name]


def find(root: ast.AST | None, kind: type[Node]) -> list[Node]:
    """In the order of the text."""
    found = [one for one in ast.walk(root) if isinstance(one, kind)] if root is not None else []
    return sorted(found, key=lambda one: (getattr(one, "lineno", 0), getattr(one, "col_offset", 0)))


def full_name(node: ast.AST) -> str:
    """As in `torch.nn.functional.relu`, however the file has imported it. A method is `.name`."""
    if isinstance(node, ast.Name):
        return source_of(node).imports.get(node.id, node.id)
    return f"{full_name(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else ""


def callee(node: ast.AST) -> str:
    """The last part of the name that it calls, if it is a call."""
    return full_name(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def calls(root: ast.AST | None, *names: str) -> list[Any]:
    return [call for call in find(root, ast.Call) if callee(call) in names]


def calls_among(nodes: Iterable[Any], *names: str) -> list[Any]:
    """All calls, if no name is given."""
    return [one for one in nodes if isinstance(one, ast.Call) and (not names or callee(one) in names)]


def receiver(call: Any) -> Any:
    return call.func.value if isinstance(call.func, ast.Attribute) else None


def keyword(call: ast.Call, name: str) -> Any:
    return next((one for one in call.keywords if one.arg == name), None)


def argument(call: ast.Call, place: int, name: str = "") -> Any:
    if named := keyword(call, name):
        return named.value
    is_known = place < len(call.args) and not any(isinstance(one, ast.Starred) for one in call.args[: place + 1])
    return call.args[place] if is_known else None


def parameters(function: Any) -> list[str]:
    names = [one.arg for one in function.args.args] if isinstance(function, ast.FunctionDef) else []
    return names[1:] if isinstance(parent(function), ast.ClassDef) else names


def assignments(root: ast.AST | None, target: str) -> list[ast.Assign]:
    return [one for one in find(root, ast.Assign) if [text(name) for name in one.targets] == [target]]


def first_statement(function: ast.FunctionDef) -> ast.stmt:
    return function.body[1 if ast.get_docstring(function) and len(function.body) > 1 else 0]
