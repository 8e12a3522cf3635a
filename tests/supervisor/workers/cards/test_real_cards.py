"""What the owner of a GPU, or of a box of several, can vouch for: `launch/test --gpus`."""

from pathlib import Path

import pytest

ASSERTING = Path(__file__).with_name("sorted_rows.py")


@pytest.fixture(params=["shared", "real"])
def devices(request, real_gpu):
    import torch

    if request.param == "real" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return request.param


def test_the_doctor_finds_nothing_and_has_run_nccl(devices, run_dpcheck):
    report = run_dpcheck("doctor", "--devices", devices)
    assert (report.status, report.json["checks"][-1]["status"]) == (0, "ok"), report
    assert "NCCL" in report.json["checks"][-1]["name"] + report.json["checks"][-1]["detail"]


def test_a_built_in_model_passes_under_both_wrappers_and_a_memory_limit(devices, run_dpcheck, write_files):
    folder = write_files({"one.yaml": "model: tagger"})
    report = run_dpcheck("run", folder, "--devices", devices, "--gpus", 2, "--gpu-memory", "2GiB")
    assert (report.status, report.statuses("one")) == (0, {"single": "ok", "dp": "ok", "ddp": "ok"}), report


def test_a_counting_model_passes_and_an_assert_in_replica_1_is_explained(devices, run_dpcheck, scripts):
    report = run_dpcheck("run", scripts / "count.py", scripts / "second_replica.py", "--devices", devices, "--gpus", 2)
    assert (report["count"]["verdict"], report.codes("second_replica")) == ("consistent", ["index-out-of-shard"]), (
        report
    )


@pytest.mark.parametrize("script", ["two_of_eight.py", "spawned.py"])
def test_a_healthy_script_passes(devices, execute, script):
    done = execute("--gpus", 2, script, devices=devices)
    done.assert_passed()
    assert f"on 2 ({devices}" in done.text and "against one GPU with the same rows" in done.text, done


def test_a_scripts_assert_is_explained(devices, execute):
    done = execute("--gpus", 2, "train.py", files={"train.py": ASSERTING.read_text()}, devices=devices)
    assert done.assert_found("index-out-of-shard")["confirmed"], done
