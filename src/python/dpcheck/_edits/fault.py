"""A finding, with the user's files that it may be mended in."""

from __future__ import annotations

import ast
import os
import sysconfig
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .patch import Patch
from .source import Source, assignments, calls, enclosing, find, parameters, scope, statement, text

_MOST_FILES = 200

Rule = Callable[["Fault"], Iterator[Patch]]
RULES: dict[str, list[Rule]] = {}


def rule(*codes: str) -> Callable[[Rule], Rule]:
    """Its patches are tried in the order of their definition. It may guess, since each is proved."""

    def register(function: Rule) -> Rule:
        for code in codes:
            RULES.setdefault(code, []).append(function)
        return function

    return register


def _is_users(path: str) -> bool:
    real = Path(path).resolve()
    is_installed = {"site-packages", "dist-packages"} & {*real.parts} or real.is_relative_to(
        sysconfig.get_path("stdlib")
    )
    return real.suffix == ".py" and real.is_file() and not is_installed


class Fault:
    def __init__(self, finding: dict[str, Any], patched: dict[str, str]) -> None:
        """`patched` has, by path, the file that holds its content so far."""
        self.code, self.subject = finding["code"], finding["subject"]
        self.has_ranks, self.is_script = finding["has_ranks"], finding["is_script"]
        self._patched = patched
        self._sources: dict[str, Source] = {}
        self._roots = [os.path.dirname(os.path.realpath(finding["script"])), os.getcwd()]
        for path in [*(file for file, _ in finding["places"]), finding["script"]]:
            self._read(path)
        self.main = self._sources.get(os.path.realpath(finding["script"]))
        # The statement of the finding, and then those of its related lines.
        self.places = list(dict.fromkeys(filter(None, (self._statement_at(*place) for place in finding["places"]))))

    def _read(self, name: str) -> None:
        path = os.path.realpath(name)
        if path in self._sources or len(self._sources) >= _MOST_FILES or not _is_users(path):
            return
        try:
            source = self._sources[path] = Source(path, Path(self._patched.get(path, path)).read_bytes())
        except (SyntaxError, UnicodeDecodeError):
            return  # a neighbour that the script does not really import
        for meaning in source.imports.values():
            parts = meaning.split(".")
            for root in (*self._roots, os.path.dirname(path)):
                for module in (os.path.join(root, *parts), os.path.join(root, *parts[:-1])):
                    self._read(module + ".py")
                    self._read(os.path.join(module, "__init__.py"))

    def _statement_at(self, file: str, line: int) -> Any:
        source = self._sources.get(os.path.realpath(file))
        statements = find(source.tree, ast.stmt) if source else []
        around = [one for one in statements if one.lineno <= line <= (one.end_lineno or 0)]
        return around[-1] if around else None

    @property
    def scopes(self) -> list[Any]:
        return list(dict.fromkeys(map(scope, self.places)))

    def everywhere(self, kind: Any) -> list[Any]:
        """Those nearest to the finding come first."""
        found = [one for source in self._sources.values() for one in find(source.tree, kind)]
        near = self.places[0] if self.places else None
        return sorted(
            found,
            key=lambda one: (
                one.source is not getattr(near, "source", None),
                abs(one.lineno - getattr(near, "lineno", 0)),
            ),
        )

    def calls(self, *names: str) -> list[Any]:
        return [one for one in self.everywhere(ast.Call) if one in calls(one, *names)]

    def calls_here(self, *names: str) -> list[Any]:
        return list(dict.fromkeys(one for place in self.places for one in calls(place, *names)))

    def forwards(self, parameter: str = "") -> list[Any]:
        methods = [one for one in self.everywhere(ast.FunctionDef) if one.name == "forward"]
        return [one for one in methods if not parameter or parameter in parameters(one)][:2]

    def wrapper_calls(self) -> list[Any]:
        """Every call of what is called as the model at the finding's lines, so that validation is changed too."""
        wrapped = {
            text(target)
            for call in self.calls("DataParallel", "DistributedDataParallel")
            for target in getattr(statement(call), "targets", ())
        }
        callees = [
            call.func
            for place in self.places
            for call in find(place, ast.Call)
            if isinstance(call.func, (ast.Name, ast.Attribute)) and (call.args or call.keywords)
        ]
        chosen = next((text(one) for one in callees if text(one) in wrapped), None)
        chosen = chosen or next((text(one) for one in callees if text(one) in parameters(scope(one))), None)
        steps = [one for one in self.everywhere(ast.FunctionDef) if one.name == "step" and not self.is_script]
        chosen = (
            chosen or next((name for step in steps for name in parameters(step)[:1]), None) or min(wrapped, default="")
        )
        return [
            call for call in self.everywhere(ast.Call) if text(call.func) == chosen and (call.args or call.keywords)
        ]

    def definition(self, name: ast.AST) -> Any:
        """The value that a variable or an attribute was last given before this use, if that is plain to see."""
        if isinstance(name, ast.Name):
            earlier = [one for one in assignments(scope(name), name.id) if one.lineno < name.lineno]
        else:
            earlier = assignments(enclosing(name, ast.ClassDef), text(name))
        earlier = earlier or [one for one in self.everywhere(ast.Assign) if one in assignments(one, text(name))][:1]
        return earlier[-1].value if earlier else None
