"""Reads a pyproject.toml from standard input, and writes its `[tool.dpcheck]` as JSON."""

from __future__ import annotations

import json
import sys

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def main(_: list[str]) -> None:
    try:
        project = tomllib.loads(sys.stdin.buffer.read().decode("utf-8-sig"))
    except ValueError as error:
        sys.exit(str(error))
    json.dump(project.get("tool", {}).get("dpcheck", {}), sys.stdout, default=str)
