"""Each scenario in cases/ gets the verdict, first code and line of its row in expected.tsv.

The labels are model-labelled. `codes` is `-` for a healthy scenario, and `lines` lists each line that may be blamed.
"""

import functools
from importlib.metadata import version
from pathlib import Path

import pytest
from corpus import labelled_rows, one_for_each_code, sampled, selected_names

CASES = Path(__file__).parent / "cases"
ROWS = labelled_rows(CASES)
HEALTHY = [name for name, row in ROWS.items() if row["codes"] == "-"]
FAULTS = {name: row for name, row in ROWS.items() if name not in HEALTHY}
TORCH = tuple(map(int, version("torch").split(".")[:2]))


@pytest.fixture(scope="module")
def result_of(run_dpcheck, request):
    rows = [ROWS[name] for name in sorted(selected_names(request))]

    @functools.cache
    def report(strategy, gpus):
        files = [CASES / row["file"] for row in rows if (row["strategy"], row["gpus"]) == (strategy, gpus)]
        return run_dpcheck("run", *files, "--devices", "virtual", "--strategy", strategy, "--gpus", gpus)

    return lambda row: report(row["strategy"], row["gpus"])[Path(row["file"]).stem]


def test_every_scenario_has_a_label():
    assert {path.name for path in CASES.glob("*.py")} == {row["file"] for row in ROWS.values()}


@pytest.mark.parametrize("name", sampled(HEALTHY, ["sms_collate-dp", "sms_collate-ddp"]))
def test_healthy_scenario_is_consistent(name, result_of):
    result = result_of(ROWS[name])
    assert (result["verdict"], result["findings"]) == ("consistent", []), result["text"]


@pytest.mark.parametrize("name", sampled(FAULTS, one_for_each_code(FAULTS).values()))
def test_fault_is_named_and_located(name, result_of):
    row = ROWS[name]
    if row["file"] == "signature_two_forwards.py" and TORCH >= (2, 14):
        pytest.skip("this torch allows two forward passes before one backward")
    result = result_of(row)
    assert result["verdict"] == "inconsistent", result["text"]
    first = result["findings"][0]
    assert first["code"] in row["codes"].split(","), result["text"]
    assert str(first["line"]) in row["lines"].split(","), result["text"]
    assert Path(first["file"]).name == row["file"]
    assert bool(first["derived"]) == row["cause"].startswith("Hard split only"), result["text"]
