"""The scenarios of cases/, each in a training loop that knows nothing of dpcheck. The labels are model-labelled."""

import pytest
from corpus import labelled_rows, one_for_each_code, sampled
from score import CASES, check

ROWS = labelled_rows(CASES)
HEALTHY = [name for name, row in ROWS.items() if row["codes"] == "-"]
FAULTS = {name: row for name, row in ROWS.items() if name not in HEALTHY}
# Each of these has its one script in scripts/ or docs/examples already, and a test that asks more of it.
WITH_OWN_SCRIPT = {
    "index-out-of-shard",
    "ranks-out-of-sync",
    "replica-parameters-empty",
    "replica-state-lost",
    "rows-interact",
    "shard-padded-length",
    "wrong-gather-axis",
}
SAMPLE = [name for code, name in one_for_each_code(FAULTS).items() if code not in WITH_OWN_SCRIPT]


def outcome_of(name):
    return check(CASES / ROWS[name]["file"], ROWS[name], "virtual")


@pytest.mark.parametrize("name", sampled(HEALTHY, ["activity_lstm-dp", "birdsong_lstm-ddp"]))
def test_healthy_script_is_consistent(name):
    got = outcome_of(name)
    assert (got.status, got.verdicts, got.first_code) == (0, {"consistent"}, None), got.text


@pytest.mark.parametrize("name", sampled(FAULTS, SAMPLE))
def test_fault_is_found_and_named(name):
    got = outcome_of(name)
    assert (got.status, got.verdicts) == (1, {"inconsistent"}), got.text
    assert got.first_code in ROWS[name]["codes"].split(","), got.text
