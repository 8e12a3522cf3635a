"""Faults are injected below the checker, which learns of them only through results."""

import re
from pathlib import Path

import pytest

SMALL = Path(__file__).with_name("small_tagger.yaml")


@pytest.fixture
def run_with(run_dpcheck):
    def run(fault, *options, scenario=SMALL, **how):
        return run_dpcheck("run", scenario, "--devices=virtual", *options, env={"DPCHECK_VIRTUAL_FAULT": fault}, **how)

    return run


def test_a_clean_soak_says_what_it_covered(run_with):
    report = run_with("", "--gpus=3", "--soak=1s")
    assert report.status == 0, report
    assert re.search(r"without an error: \d+ rounds, \d+ seeds, 3 rotations", report.stdout)


@pytest.mark.parametrize(
    ("fault", "code", "subject", "replica"),
    [
        ("flip:device=0,rate=0.02", "faulty-device", "cuda:0", 0),
        ("link:from=2,to=1,rate=0.02", "faulty-link", "cuda:1 - cuda:2", 1),
        pytest.param("staging:rate=0.004", "faulty-host-memory", "host", None, marks=pytest.mark.corpus),
    ],
)
def test_a_rare_error_is_placed_and_the_model_is_not_blamed(run_with, fault, code, subject, replica):
    report = run_with(fault, "--gpus=3", "--strategy=dp", "--soak=6s")
    found = [(one["code"], one["subject"], one["replica"]) for one in report["small_tagger"]["findings"]]
    assert found == [(code, subject, replica)], report
    assert "wrong runs on each GPU alone" in report.stdout


def test_an_error_that_recurs_is_still_the_models(run_with, scenarios):
    report = run_with("", "--gpus=2", "--strategy=dp", "--soak=0.1s", scenario=scenarios / "faults/tagger_width.yaml")
    assert report.codes("tagger_width") == ["shard-padded-length"], report


@pytest.mark.parametrize("launched", [False, True])
def test_a_stall_shows_every_rank_and_blames_the_one_that_is_not_waiting(run_with, request, launched):
    launcher = request.getfixturevalue("mpirun")(2) if launched else ()
    report = run_with("stall:device=1,after=20", "--gpus=2", "--strategy=ddp", "--timeout=4", launcher=launcher)
    [finding] = report["small_tagger"]["findings"]
    assert (finding["code"], finding["replica"]) == ("hang", 1), report
    stalled, waiting = finding["traceback"].split("rank 0 waits for the others")
    assert "rank 1 has stalled" in stalled
    assert "pause" in stalled
    assert "RollCall" in waiting


def test_a_lost_rank_is_named_and_is_not_the_models_fault(run_with):
    report = run_with("lose:device=2,after=20", "--gpus=3", "--strategy=ddp")
    assert (report.status, report["small_tagger"]["findings"]) == (3, []), report
    assert "rank 2 was killed by signal 9" in report.stdout


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("melt", "the faults are flip"),
        ("flip:device=1", "`rate` is missing"),
        ("staging:rate=2", "from 0 to 1"),
        ("staging:rate=0.1,device=1", "`device=1` does not belong"),
    ],
)
def test_a_fault_that_makes_no_sense_is_refused(run_with, fault, words):
    report = run_with(fault)
    assert report.status == 3
    assert words in report.stdout


@pytest.mark.parametrize("duration", ["soon", "0s", "10 days"])
def test_a_soak_needs_a_duration(run_with, duration):
    report = run_with("", "--soak", duration)
    assert report.status == 2
    assert f"`{duration}` is not a duration" in report.stdout + report.stderr
