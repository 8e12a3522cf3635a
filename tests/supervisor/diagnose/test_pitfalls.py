"""Scenarios in which a coincidence, a mask, a precision or a random draw invites a wrong verdict."""

from pathlib import Path

import pytest

PITFALLS = Path(__file__).parent / "pitfalls"
FAULTS = {
    "accepted_norm_hides_fault": "rows-interact",
    "bfloat16_replicas": "dtype-mismatch",
    "float_row_numbers": "index-out-of-shard",
    "half_precision_branch": "rows-interact",
    "library_model": "rows-interact",
    "masked_logits": "rows-interact",
    "random_branch": "rows-interact",
    "second_forward": "buffer-broadcast",
    "square_softmax": "rows-interact",
    "square_softmax_with_head": "rows-interact",
}


@pytest.fixture(scope="module")
def report(run_dpcheck):
    return run_dpcheck("run", PITFALLS, "--devices", "virtual", "--gpus", 2)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_has_one_cause_at_its_line(report, name):
    result = report[name]
    found = [finding for finding in result["findings"] if not finding["accepted"]]
    assert ([finding["code"] for finding in found], result["errors"]) == ([FAULTS[name]], []), result["text"]
    lines = (PITFALLS / f"{name}.py").read_text().splitlines()
    assert "# the fault" in lines[found[0]["line"] - 1], result["text"]


@pytest.mark.parametrize("name", ["binary_network", "closed_gate", "own_seeds", "undetached_loss"])
def test_a_healthy_scenario_passes(report, name):
    assert report[name]["verdict"] == "consistent", report[name]["text"]


def test_a_librarys_line_is_related_to_the_users(report):
    (finding,) = report["library_model"]["findings"]
    assert [Path(place["file"]).name for place in finding["related"]] == ["stock.py"], finding


def test_nan_in_the_models_own_precision_is_no_pass(report):
    result = report["nan_in_half_precision"]
    assert (result["verdict"], "NaN" in result["errors"][0]) == ("inconclusive", True), result["text"]


def test_parameters_without_a_gradient_are_named(report):
    assert report["closed_gate"]["coverage"]["zero_gradients"], report["closed_gate"]["text"]


def test_a_spoilt_buffer_is_named_in_the_users_dtype(report):
    result = report["second_forward"]
    assert (result["findings"][0]["subject"], "Double" in result["text"]) == ("scales", False), result["text"]
