"""Each scenario in cases/ gets the verdict, first code and line of its row in expected.tsv.

The labels are model-labelled. `codes` is `-` for a healthy scenario, and `lines` lists each line that may be blamed.
"""

import csv
import functools
from importlib.metadata import version
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"
ROWS = list(csv.DictReader((CASES / "expected.tsv").read_text().splitlines(), delimiter="\t"))
TORCH = tuple(map(int, version("torch").split(".")[:2]))


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=[f"{Path(row['file']).stem}-{row['strategy']}" for row in rows])


@pytest.fixture(scope="module")
def result_of(run_dpcheck):
    @functools.cache
    def report(strategy, gpus):
        files = [CASES / row["file"] for row in ROWS if (row["strategy"], row["gpus"]) == (strategy, gpus)]
        return run_dpcheck("run", *files, "--devices", "virtual", "--strategy", strategy, "--gpus", gpus)

    return lambda row: report(row["strategy"], row["gpus"])[Path(row["file"]).stem]


def test_every_scenario_has_a_label():
    assert {path.name for path in CASES.glob("*.py")} == {row["file"] for row in ROWS}


@each([row for row in ROWS if row["codes"] == "-"])
def test_healthy_scenario_is_consistent(row, result_of):
    result = result_of(row)
    assert (result["verdict"], result["findings"]) == ("consistent", []), result["text"]


@each([row for row in ROWS if row["codes"] != "-"])
def test_fault_is_named_and_located(row, result_of):
    if row["file"] == "signature_two_forwards.py" and TORCH >= (2, 14):
        pytest.skip("this torch allows two forward passes before one backward")
    result = result_of(row)
    assert result["verdict"] == "inconsistent", result["text"]
    first = result["findings"][0]
    assert first["code"] in row["codes"].split(","), result["text"]
    assert str(first["line"]) in row["lines"].split(","), result["text"]
    assert Path(first["file"]).name == row["file"]
    assert bool(first["derived"]) == row["cause"].startswith("Hard split only"), result["text"]
