"""How a saved scenario reaches the classes and functions that it names, in the user's current source."""

from __future__ import annotations

import ast
import builtins
import inspect
import keyword
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

_MAIN = ("__main__", "__mp_main__")
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)

# The names that a scenario or its helpers give a meaning.
_RESERVED = """accept ast batch batch_dim batches collate contextlib definitions device devices expect hard_splits HERE
    loss model module name nn one output outputs Path restored SAVED script shard stand_in_loss step steps strategies
    strategy sys ThroughEntry torch types wrap"""


class CannotSave(Exception):
    """Its text is the reason that the user reads."""


def is_name(text: Any) -> bool:
    return isinstance(text, str) and text.isascii() and text.isidentifier() and not keyword.iskeyword(text)


def _functions(owner: Any) -> Iterator[Any]:
    for member in [one for base in owner.__mro__ for one in vars(base).values()] if inspect.isclass(owner) else [owner]:
        function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
        if inspect.isfunction(function):
            yield inspect.unwrap(function)


def _is_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def _bound(nodes: Iterable[ast.stmt]) -> set[str]:
    names = set()
    for node in nodes:
        for one in [node] if isinstance(node, _DEFINITIONS) else ast.walk(node):
            if isinstance(one, _DEFINITIONS):
                names.add(one.name)
            elif isinstance(one, ast.alias):
                names.add(one.asname or one.name.partition(".")[0])
            elif isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store):
                names.add(one.id)
    return names


class Script:
    """The file that ran as `__main__`, with the globals that its captured code uses."""

    def __init__(self, owners: list[Any], sites: list[str]) -> None:
        spaces = [getattr(function, "__globals__", {}) for owner in owners for function in _functions(owner)]
        own = [space for space in spaces if space.get("__name__") in _MAIN]
        self.globals = {name: value for space in reversed(own) for name, value in space.items() if name[:2] != "__"}
        self.package: str = next((space.get("__package__") or "" for space in own), "")
        # A class without methods does not know its file.
        files = [space["__file__"] for space in own if "__file__" in space] or sites
        if not files or not Path(files[0]).is_file():
            raise CannotSave("the script's classes are not in a file")
        self.path = Path(files[0]).resolve()
        self.module = ".".join(filter(None, [self.package, self.path.stem]))
        self._body = ast.parse(self.path.read_bytes()).body

    def defines(self, name: str) -> bool:
        """An assignment counts, for a namedtuple."""
        return name in _bound(node for node in self._body if isinstance(node, (*_DEFINITIONS, ast.Assign)))

    def can_be_imported(self) -> bool:
        outside = [node for node in self._body if not _is_guard(node)]
        run = [one for node in outside if not isinstance(node, _DEFINITIONS) for one in ast.walk(node)]
        parses = any(isinstance(one, ast.Attribute) and re.match("argv|parse_.*args", one.attr) for one in run)
        set_later = _bound(filter(_is_guard, self._body)) | {
            name for node in self._body for one in ast.walk(node) if isinstance(one, ast.Global) for name in one.names
        }
        loops = any(isinstance(node, (ast.For, ast.While)) for node in outside)
        named = all(map(is_name, self.module.split("."))) and self.module not in (*_MAIN, *sys.stdlib_module_names)
        return named and len(outside) < len(self._body) and not (parses or loops or set_later & set(self.globals))

    def computed_globals(self) -> dict[str, Any]:
        """Those that the script's imports, definitions and constants do not give."""
        given = _bound(node for node in self._body if isinstance(node, _DEFINITIONS + _IMPORTS))
        for node in self._body:
            if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant):
                constant = node.value.value
                same = (name for name in _bound([node]) if type(self.globals.get(name)) is type(constant))
                given.update(name for name in same if self.globals.get(name) == constant)
        return {name: value for name, value in self.globals.items() if name not in given}


class Origins:
    def __init__(self, script: Script | None = None) -> None:
        """Without `script`, this only collects the `owners` from which one is made."""
        self.script, self.owners = script, list[Any]()
        self.runs_definitions = script is not None and not script.can_be_imported()
        self.imports: dict[str, str] = {}  # by statement, the name that it binds
        self.from_script: set[str] = set()
        self._taken = set(_RESERVED.split()) | set(dir(builtins))

    def free_name(self, wish: str) -> str:
        name = stem = wish if is_name(wish) else "part"
        count = 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name

    def imported(self, module: str, name: str = "") -> str:
        if not all(map(is_name, f"{module}.{name}".rstrip(".").split("."))):
            raise CannotSave(f"the module {module!r} cannot be imported by its name")
        statement = f"from {module} import {name}" if name else f"import {module}"
        if statement not in self.imports:
            self.imports[statement] = self.free_name(name or module.replace(".", "_"))
        return self.imports[statement]

    def statements(self) -> list[str]:
        return [one if one.endswith(f" {name}") else f"{one} as {name}" for one, name in sorted(self.imports.items())]

    def name_of(self, owner: Any) -> str:
        """An expression for a class or a function."""
        name: str = owner.__name__
        path: str = owner.__qualname__
        for prefix, home in (("", builtins), ("nn.", nn), ("nn.functional.", nn.functional), ("torch.", torch)):
            if name in vars(home) and vars(home)[name] is owner:
                return prefix + name
        if "<" in path:
            kind = "a lambda" if name == "<lambda>" else "defined inside a function"
            raise CannotSave(f"{path} is {kind}, so a scenario cannot import it")
        module, (first, dot, rest) = owner.__module__ or "", path.partition(".")
        if module in _MAIN:
            return self._in_script(owner, first) + dot + rest
        parts = module.split(".")
        public = (".".join(parts[:count]) for count in range(1, len(parts)))
        module = next((one for one in public if getattr(sys.modules.get(one), first, None) is owner), module)
        return self.imported(module, first) + dot + rest

    def _in_script(self, owner: Any, name: str) -> str:
        self.owners.append(owner)
        if self.script is not None and not self.script.defines(name):
            place = f"inside a function or a block, and not at the top level of {self.script.path.name}"
            raise CannotSave(f"{name} is defined {place}, so a scenario cannot import it")
        if self.script is not None and not self.runs_definitions:
            return self.imported(self.script.module, name)
        self.from_script.add(name)
        return f"script.{name}"
