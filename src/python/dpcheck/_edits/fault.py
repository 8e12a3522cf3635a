"""A finding, with the user's files that it may be mended in."""

from __future__ import annotations

import ast
import os
import sysconfig
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from .flow import WRAPPERS, Flow
from .patch import DoesNotFit, Patch
from .source import (
    Source,
    ancestors,
    argument,
    callee,
    calls_among,
    conditions,
    enclosing,
    find,
    head,
    parameters,
    scope,
    text,
)

_MOST_FILES = 200
_STDLIB = sysconfig.get_path("stdlib")

Rule = Callable[["Fault"], Iterator[Patch]]
RULES: dict[str, list[Rule]] = {}


def rule(*codes: str) -> Callable[[Rule], Rule]:
    """Its patches are tried in the order of their definition.

    A run proves only the lines that it reaches. So a rule may guess at one edit, which has run if the finding goes, but
    may join several only if the finding's places lead to each.
    """

    def register(function: Rule) -> Rule:
        for code in codes:
            RULES.setdefault(code, []).append(function)
        return function

    return register


def _is_users(path: str) -> bool:
    real = Path(path)
    is_installed = {"site-packages", "dist-packages"} & {*real.parts} or real.is_relative_to(_STDLIB)
    return real.suffix == ".py" and not is_installed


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
        if len(self._sources) >= _MOST_FILES or not os.path.isfile(name):
            return
        path = os.path.realpath(name)
        if path in self._sources or not _is_users(path):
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
        """In all files. They say what kind of script it is, and at most one of them is edited at a time."""
        return calls_among(self.everywhere(ast.Call), *names)

    @cached_property
    def flow(self) -> Flow:
        return Flow(list(self._sources.values()), None if self.is_script else self.main)

    @cached_property
    def here(self) -> list[Any]:
        """The expressions of the places. A loop's body is no part of its line."""
        return [one for place in self.places for one in head(place)]

    @cached_property
    def feeding(self) -> list[Any]:
        """The expressions of the places, and then all that they are computed from."""
        return self.flow.feeding(*self.here)

    def calls_here(self, *names: str) -> list[Any]:
        return calls_among(self.here, *names)

    def choices(self, candidates: list[Any]) -> list[list[Any]]:
        """Which to edit in one patch: those at the places, then single ones, then all that are under no other `if`."""
        shared = {up for place in self.places for up in ancestors(place)}
        sure = [one for one in candidates if one in self.here or shared.issuperset(conditions(one))]
        groups = [[one for one in candidates if one in self.here], *([one] for one in candidates[:2]), sure]
        return [list(one) for one in dict.fromkeys(map(tuple, groups)) if one]

    def is_wrapped(self, model: ast.AST) -> bool:
        return any(callee(one) in WRAPPERS or self.flow.is_scenarios_model(one) for one in self.flow.origins(model))

    @cached_property
    def model_calls(self) -> list[Any]:
        """Of the wrapped model at fault: at the places, or else those that run them, or else those that feed them."""
        if found := [one for one in self.calls_here() if self.is_wrapped(one.func)]:
            return found
        is_inside = enclosing(self.places[0], ast.FunctionDef) is not None
        wrapped = [one for one in self.calls() if is_inside and self.is_wrapped(one.func)]
        running = [one for one in wrapped if self.places[0] in self.flow.reached(*self.flow.callees(one))]
        return running or [one for one in calls_among(self.feeding) if self.is_wrapped(one.func)]

    def wrappers(self, kind: str) -> list[Any]:
        """Those that may be at fault, to be edited one at a time."""
        made = self.calls(kind)
        owner = enclosing(self.places[0], ast.ClassDef)
        models = {one: argument(one, 0, "module") for one in made}
        holding = [
            one for one in made if models[one] and {owner, *head(self.places[0])} & {*self.flow.parts(models[one])}
        ]
        called = [one for call in self.model_calls for one in self.flow.made_by(call.func, kind)]
        both = [one for one in holding if one in called]
        return self.calls_here(kind) or both or holding or list(dict.fromkeys(called)) or made

    def forwards(self, parameter: str = "") -> list[Any]:
        """Of the model at fault. If its class cannot be told, the nearest ones are tried one at a time."""
        known = [one for call in self.model_calls for one in self.flow.callees(call)]
        methods = dict.fromkeys(known or self.everywhere(ast.FunctionDef))
        return [one for one in methods if one.name == "forward" and parameter in ("", *parameters(one))][:2]

    def callers(self, forward: Any) -> list[Any]:
        """All calls that must change with what it takes or returns. Raises DoesNotFit if they cannot be told."""
        flow = self.flow
        untold = [call for call in self.model_calls if not flow.callees(call)]
        wrappers = {one for call in untold for one in flow.made_by(call.func, *WRAPPERS)}
        found = [*flow.callers(forward), *untold]
        found += [call for call in self.calls() if wrappers and wrappers & {*flow.origins(call.func)}]
        names = {text(call.func) for call in found}
        for call in self.calls():
            origins = flow.origins(call.func)
            if call in found:
                is_shared = {*flow.callees(call)} - {forward} or flow.made_by(call.func, "Sequential")
                if is_shared or (flow.callees(call) and self._has_other_models(call)):
                    raise DoesNotFit
            elif text(call.func) in names and isinstance(origins[-1], ast.arg) and origins[-1].arg != "self":
                raise DoesNotFit  # a function that nothing here calls, and that may be given this model
        return list(dict.fromkeys(found))

    def _has_other_models(self, call: ast.Call) -> bool:
        own = {one.name for one in self.flow.classes(call.func)}
        return not own.union(WRAPPERS).issuperset(self.flow.constructors(call.func))

    def definition(self, name: ast.AST) -> Any:
        """The value of a variable or an attribute at this use, if it can have only one."""
        values = [one for one in self.flow.origins(name) if not isinstance(one, (ast.Name, ast.Attribute, ast.arg))]
        is_chain = all(len(self.flow.values(one)) <= 1 for one in self.flow.origins(name))
        made = [one for one in values if callee(one) not in ("cuda", "to")]
        return made[0] if is_chain and len(made) == 1 else None
