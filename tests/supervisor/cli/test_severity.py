"""Warnings and errors, `--fail-on`, and the defaults in pyproject.toml."""

import pytest

NORM = """
import torch
from torch import nn

def model():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))

def batches():
    return [torch.randn(8, 3)]
"""
PROJECT = '[tool.dpcheck]\nfail-on = "error"\ngpus = [2]\nstrategy = "dp"\n'


@pytest.fixture(scope="module")
def check(write_files, run_dpcheck):
    def run(project, *options):
        folder = write_files({"pyproject.toml": project, "inner/norm.py": NORM}) / "inner"
        return run_dpcheck("run", "norm.py", "--devices", "virtual", *options, cwd=folder)

    return run


def test_the_nearest_project_lets_a_warning_pass_and_it_is_still_shown(check):
    report = check(PROJECT)
    assert (report.status, [one["severity"] for one in report["norm"]["findings"]]) == (0, ["warning"]), report
    assert "warning[rows-interact]" in report.stdout and "rows-interact:1" in report.stdout
    assert [(run["strategy"], run["gpus"]) for run in report["norm"]["runs"] if run["gpus"] > 1] == [("dp", 2)]


def test_the_command_line_wins(check):
    assert check(PROJECT, "--fail-on", "warning").status == 1


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ('fail_on = "error"', "no such setting"),
        ('fail-on = "never"', "no severity"),
        ("gpus = 0", "from 1"),
        ("steps =", "line 2"),
    ],
)
def test_a_wrong_setting_is_status_2_with_its_cause(check, setting, cause):
    report = check(f"[tool.dpcheck]\n{setting}\n")
    assert (report.status, "pyproject.toml" in report.stderr, cause in report.stderr) == (2, True, True), report
