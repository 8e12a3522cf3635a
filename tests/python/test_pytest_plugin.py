"""Scenario files as pytest's own tests."""

import os
import subprocess
import sys

import pytest
from linear_scenario import BASE

FILES = {
    "checks/sound.py": BASE,
    "checks/faulty.yaml": "model: {kind: tagger, total_length: false}",
    "checks/broken.yaml": "model: tagger\nstep: 2",
    "test_own.py": "def test_own(): ...",
}


def run_pytest(folder, *arguments):
    # An installed copy of the plugin would be loaded twice.
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    line = [sys.executable, "-m", "pytest", "-p", "dpcheck.pytest_plugin", "-q", *arguments]
    return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("arguments", "collected"),
    [
        ([], ["test_own.py::test_own"]),
        (["--dpcheck", "checks/*.py"], ["checks/sound.py::dpcheck", "test_own.py::test_own"]),
        (["--dpcheck", "checks/*.py", "checks/sound.py"], ["checks/sound.py::dpcheck"]),
        (["-o", "dpcheck_scenarios=faulty.yaml", "checks"], ["checks/faulty.yaml::dpcheck"]),
    ],
)
def test_scenarios_are_collected_once_and_only_on_request(write_files, arguments, collected):
    printed = run_pytest(write_files(FILES), "--collect-only", *arguments)
    assert [line for line in printed.splitlines() if "::" in line] == collected, printed


def test_a_failure_shows_the_report(write_files):
    printed = run_pytest(write_files(FILES), "--dpcheck", "checks/*", "--dpcheck-options", "--gpus 3 --devices virtual")
    assert "2 failed, 2 passed" in printed
    assert "error[shard-padded-length]" in printed and "dp on 3" in printed
    assert "line 2: unknown key `step`" in printed
    assert "pytest_plugin.py" not in printed
