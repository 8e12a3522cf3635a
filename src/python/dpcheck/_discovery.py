"""Tells which Python files are scenarios, without running them."""

from __future__ import annotations

import ast
import sys
import warnings


def _top_level_names(statement: ast.stmt) -> list[str]:
    if isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
        return [statement.name]
    if isinstance(statement, ast.ImportFrom):
        return [alias.asname or alias.name for alias in statement.names]
    if isinstance(statement, (ast.Assign, ast.AnnAssign)):
        targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
        names = (node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name))
        return [name.id for name in names if isinstance(name.ctx, ast.Store)]
    return []


def _makes_models(body: list[ast.stmt], source: bytes) -> bool:
    """A scenario's `model` is a function. A script has none, or assigns one model and trains it."""
    bound = [statement for statement in body if {"model", "*"} & {*_top_level_names(statement)}]
    is_assigned = any(isinstance(statement, (ast.Assign, ast.AnnAssign)) for statement in bound)
    return bool(bound) and not (is_assigned and b".backward(" in source)


def is_scenario(path: bytes, may_be_script: bool = False) -> bool:
    """A file that may be one and cannot be read counts, so that its error is reported."""
    try:
        with open(path, "rb") as file:
            source = file.read()
        if source.startswith((b"\xff\xfe", b"\xfe\xff")):
            source = source.decode("utf-16").encode()
        if b"batches" not in source:
            return False
        body = ast.parse(source).body
        has_batches = any("batches" in _top_level_names(statement) for statement in body)
        return has_batches and (not may_be_script or _makes_models(body, source))
    except (OSError, SyntaxError, ValueError, RecursionError, MemoryError):
        return True


def main(flags: list[str]) -> None:
    """Reads paths that each end with NUL, and prints `y` or `n` for each."""
    warnings.simplefilter("ignore")  # of the users' code, which is not run here
    paths = sys.stdin.buffer.read().split(b"\0")[:-1]
    print("".join("y" if is_scenario(path, "--may-be-script" in flags) else "n" for path in paths), end="")
