"""The command takes its `real` path, and virtual GPUs answer for the cards."""

import sys
from pathlib import Path

import pytest

LINEAR = """
import os, torch
def model():
    world = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    with open("builds", "a") as file:
        print(world, os.getpid(), file=file)
    return torch.nn.Linear(3, {width})
def batches():
    return [torch.randn(8, 3)]
"""
BUILT_IN = "model: tagger\nsteps: 2\n"


@pytest.fixture
def run(run_dpcheck, write_files):
    def check(*options, text=None, **how):
        name = "one.yaml" if text == BUILT_IN else "one.py"
        return run_dpcheck("run", name, *options, cwd=write_files({name: text or LINEAR.format(width=2)}), **how)

    return check


def spread(report):
    return [(run["strategy"], run["devices"], run["gpus"]) for run in report["one"]["runs"] if run["gpus"] > 1]


def test_a_model_that_counts_the_gpus_sees_those_of_its_trial(cards, run_dpcheck, scripts):
    cards(*["free"] * 8)
    report = run_dpcheck("run", scripts / "count.py", "--devices", "real", "--gpus", 2)
    assert report.status == 0, report


def test_auto_leaves_out_cards_that_are_busy_or_unsupported(cards, run):
    cards("busy", "free", "free", "unsupported", "free")
    report = run(text=BUILT_IN)
    assert (report.status, spread(report)) == (0, [("dp", "real", 3), ("ddp", "real", 3)]), report
    assert [note[:5] for note in report["one"]["notes"] if "left out" in note] == ["GPU 0", "GPU 3"]


def test_cards_beyond_those_that_are_needed_are_not_touched(cards, run):
    cards("free", "free", "busy")
    report = run("--gpus", 2, "--strategy", "dp", text=BUILT_IN)
    assert (report.status, "left out" in report.stdout) == (0, False), report


def test_without_a_usable_card_the_way_on_is_named(cards, run):
    cards("unsupported", "unsupported")
    report = run(text=BUILT_IN)
    assert (report.status, "no kernel image" in report.stderr, "--devices virtual" in report.stderr) == (3, True, True)


def test_a_neighbour_on_the_second_card_is_named(cards, run):
    cards("free", "crowded")
    (finding,) = run("--devices", "real", "--strategy", "dp", text=LINEAR.format(width=300_000))["one"]["findings"]
    assert (finding["code"], finding["message"]) == (
        "out-of-memory",
        "other processes leave too little of GPU 1 for batch 0",
    )


def test_a_worker_with_an_assert_on_its_second_card_is_replaced(cards, run_dpcheck, scripts):
    cards("free", "free")
    report = run_dpcheck("run", scripts / "second_replica.py", "--devices", "real")
    (finding,) = report["second_replica"]["findings"]
    assert (finding["code"], finding["confirmed"], finding["devices"]) == ("index-out-of-shard", True, "real"), report
    assert "device-side assert" in report.stdout


def test_idle_workers_do_not_lock_ranks_out_of_exclusive_cards(cards, run, run_dpcheck):
    cards("exclusive", "exclusive")
    report = run("--strategy", "dp,ddp")
    assert (report.status, spread(report)) == (0, [("dp", "real", 2), ("ddp", "real", 2)]), report
    doctor = run_dpcheck("doctor")
    assert (doctor.status, doctor.json["checks"][-1]["name"], doctor.json["checks"][-1]["status"]) == (
        0,
        "Gloo collectives",
        "ok",
    ), doctor


@pytest.mark.corpus
def test_a_smaller_world_gets_new_ranks(cards, run):
    cards(*["free"] * 4)
    report = run("--devices", "real", "--gpus", "4,2", "--strategy", "ddp")
    builds = [line.split() for line in (report.folder / "builds").read_text().splitlines()]
    four, two = ({process for world, process in builds if world == size} for size in "42")
    assert (report.status, len(four), len(two), four & two) == (0, 4, 2, set()), report


@pytest.mark.parametrize("strategy", ["dp", "ddp"])
def test_a_broken_link_is_not_blamed_on_the_model(cards, run, strategy):
    cards("free", "free")
    report = run("--strategy", strategy, text=BUILT_IN, env={"DPCHECK_VIRTUAL_FAULT": "link:from=0,to=1,rate=1"})
    assert report.codes("one")[:1] == ["faulty-link"], report


def test_the_doctor_examines_the_card_of_each_task(cards, run_dpcheck):
    cards("free", "unsupported")
    own_card = ["sh", "-c", 'CUDA_VISIBLE_DEVICES=$LOCAL_RANK exec "$@"', "sh"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--no-python"]
    report = run_dpcheck("doctor", launcher=[*torchrun, "--nproc-per-node=2", *own_card])
    assert [(one["code"], one["host"].endswith("(rank 1)")) for one in report.json["findings"]] == [
        ("stack-mismatch", True)
    ], report


def test_a_script_is_checked_on_its_own_device_ids(cards, execute):
    cards(*["free"] * 8)
    done = execute("two_of_eight.py", devices="auto")
    done.assert_passed()
    assert "dp on 2 (real, rows 4+4)" in done.text


def test_device_ids_ask_for_more_virtual_gpus(execute, scripts):
    done = execute(
        "four.py", files={"four.py": (scripts / "two_of_eight.py").read_text().replace("[0, 1]", "[0, 1, 2, 3]")}
    )
    done.assert_passed()
    assert "dp on 4 (virtual, rows 2+2+2+2)" in done.text


def test_a_script_sees_two_gpus_on_one_shared_card(cards, execute):
    cards("free")
    done = execute("spawned.py", devices="shared")
    done.assert_passed()
    assert (done.said("gpus"), "ddp on 2 (shared" in done.text) == (["2"], True), done


def test_a_scripts_assert_is_studied_on_virtual_gpus(cards, execute):
    cards("free")
    script = Path(__file__).with_name("sorted_rows.py").read_text()
    done = execute("train.py", files={"train.py": script}, devices="shared")
    assert [(one["code"], one["line"], one["confirmed"]) for one in done.findings] == [("index-out-of-shard", 18, True)]
    assert "device-side assert" in done.text


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["pitch_tracker.py", "fixed/review_rating.py"])
def test_fsdp_may_name_its_own_gpu_on_one_shared_card(cards, execute, name):
    cards("free")
    script = Path(__file__).parents[3] / "python/live/corpus/sharded" / name
    done = execute("--nproc", "2", "train.py", files={"train.py": script.read_text()}, devices="shared")
    assert (done.status, "fsdp on 2 (shared" in done.text) == (0, True), done
