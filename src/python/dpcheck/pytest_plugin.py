"""`pytest --dpcheck GLOB` collects the scenario files that match, each as one test."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("dpcheck")
    described = "collect the dpcheck scenarios that match, such as 'scenarios/*.py'"
    group.addoption("--dpcheck", action="append", default=[], metavar="GLOB", help=described)
    group.addoption("--dpcheck-options", default="", metavar="TEXT", help="options for `dpcheck run`")
    parser.addini("dpcheck_scenarios", described, type="args")


def _is_scenario(path: Path, config: pytest.Config) -> bool:
    globs = [*config.getoption("dpcheck"), *config.getini("dpcheck_scenarios")]
    return path.suffix.lower() in (".py", ".yaml", ".yml", ".so") and any(path.match(glob) for glob in globs)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    # pytest makes a module of a Python file that is named to it, and the hook below takes that over.
    if not _is_scenario(file_path, parent.config) or (file_path.suffix == ".py" and _is_test_module(file_path, parent)):
        return None
    return ScenarioFile.from_parent(parent, path=file_path)


def _is_test_module(path: Path, parent: pytest.Collector) -> bool:
    return parent.session.isinitpath(path) or any(path.match(glob) for glob in parent.config.getini("python_files"))


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return ScenarioFile.from_parent(parent, path=module_path) if _is_scenario(module_path, parent.config) else None


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield ScenarioItem.from_parent(self, name="dpcheck")


class ScenarioItem(pytest.Item):
    def runtest(self) -> None:
        from . import _command

        try:
            results = _command.run([*shlex.split(self.config.getoption("dpcheck_options")), "--", str(self.path)])
        except (ValueError, RuntimeError) as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if not all(results):
            pytest.fail("\n".join(map(repr, results)), pytrace=False)

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, self.path.stem
