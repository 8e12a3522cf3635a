"""Faults injected into virtual GPUs, which the doctor is not told of."""

import pytest
from injections import blame_in, make_case, run_case


@pytest.fixture(scope="module")
def doctor(run_dpcheck):
    def run(fault, *options, **how):
        return run_dpcheck("doctor", "--devices", "virtual", *options, env={"DPCHECK_VIRTUAL_FAULT": fault}, **how)

    return run


def statuses(report, name):
    return [check["status"] for check in report.json["checks"] if check["name"] == name]


@pytest.mark.parametrize(("kind", "seed"), [("flip", 1), ("link", 5), ("staging", 3), ("lose", 4), ("stall", 2)])
def test_rare_fault_is_blamed_on_its_part_alone(kind, seed):
    case = make_case(kind, seed)
    assert run_case(case) == (1, case.blame)


def test_clean_machine_passes_every_check(doctor):
    report = doctor("", "--gpus", 3)
    assert (report.status, report.json["findings"], report["doctor"]["verdict"]) == (0, [], "consistent"), report
    assert statuses(report, "memory") == ["ok"] * 3
    assert statuses(report, "peer copies") == ["ok"] * 6
    assert statuses(report, "Gloo collectives") == ["ok"]
    assert report.stdout.splitlines()[-1].startswith(f"{len(report.json['checks'])} passed, 0 failed")


def test_faulty_gpu_is_left_out_of_the_links(doctor):
    report = doctor("flip:device=1,rate=1", "--gpus", 3)
    assert blame_in(report.json) == [("faulty-device", {1})], report
    assert report["doctor"]["findings"] == report.json["findings"]
    assert statuses(report, "peer copies") == ["ok"] * 2


def test_damaged_collectives_count_against_the_link_that_copies_have_shown(doctor):
    report = doctor("link:from=2,to=0,rate=0.5", "--gpus", 3)
    assert blame_in(report.json) == [("faulty-link", {0, 2})], report
    assert set(statuses(report, "Gloo collectives")) == {"failed"}


def test_host_that_damages_every_copy_is_not_taken_for_the_gpus(doctor):
    report = doctor("staging:rate=1")
    assert blame_in(report.json) == [("faulty-host-memory", set())], report
    assert statuses(report, "peer copies") == ["skipped"]


def test_soak_goes_on_until_a_fault_too_rare_for_one_round_shows(doctor):
    report = doctor("flip:device=0,rate=3e-5,seed=1", "--gpus", 1, "--soak", "10m")
    assert blame_in(report.json) == [("faulty-device", {0})], report
    assert report.json["rounds"] > 1


def test_lost_worker_under_mpirun_is_named_by_its_rank(doctor, mpirun):
    report = doctor("lose:device=1,after=100", launcher=mpirun(2))
    assert blame_in(report.json) == [("crash", {1})], report
    assert report.json["findings"][0]["replica"] == 1
    assert statuses(report, "same versions") == ["ok"]
