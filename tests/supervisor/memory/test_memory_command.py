"""`dpcheck memory`, and memory's part in `dpcheck run`."""

from pathlib import Path

import pytest

GIB = 2**30
PARTS = ("weights", "gradients", "activations", "cudnn_reserve", "cudnn_workspace")
# One step of the LSTM with the 300,000-way head, as an H100 measured it.
MEASURED_AT_512_ROWS = 20_793_199_616

WIDE = """
    import torch
    from torch import nn

    def model():
        return nn.Linear(16, 8192)

    def batches():
        return [torch.randn(rows, 16) for rows in (64, 512, 128)]

    def step(model, batch, device):
        return model(batch.to(device)).sum()
"""


@pytest.fixture(scope="module")
def wide(write_files):
    return write_files({"wide.py": WIDE}) / "wide.py"


@pytest.fixture(scope="module")
def report(run_dpcheck, wide):
    return run_dpcheck("memory", wide, "--devices", "virtual", "--strategy", "dp", "--gpu-memory", "12MiB")


def test_the_worst_batch_and_the_largest_that_fits(report):
    single = report.json["profiles"][0]
    assert (report.status, single["source"], single["worst_batch"], single["fits"]) == (1, "predicted", 1, False)
    # 32 KiB of output for each row, beside half a MiB of weights and as much of gradients.
    assert 300 <= single["largest_batch"] <= 368
    assert report.codes("wide")[0] == "out-of-memory"
    assert "Adam" in report.stdout


def test_the_parts_add_up_and_the_first_gpu_holds_the_gathered_outputs(report):
    first, second = report.json["profiles"][1]["devices"]
    assert all(sum(one[f"{part}_bytes"] for part in PARTS) == one["peak_bytes"] for one in (first, second))
    assert first["weights_bytes"] == second["weights_bytes"] == 17 * 8192 * 4
    assert first["peak_bytes"] - second["peak_bytes"] >= 512 * 8192 * 4


def test_a_20_gb_step_is_predicted(run_dpcheck):
    options = "--devices", "virtual", "--gpus", 1, "--gpu-memory", "11GiB"
    done = run_dpcheck("memory", Path(__file__).parent / "wide_head.py", *options, env={"ROWS": "512"})
    assert done.json["peak_bytes"] == pytest.approx(MEASURED_AT_512_ROWS, rel=0.1)
    assert 256 <= done.json["largest_batch"] < 300
    assert done.json["devices"][0]["cudnn_reserve_bytes"] > 10 * GIB


def test_a_real_gpu_measures_what_was_predicted(real_gpu, run_dpcheck, scenarios):
    done = run_dpcheck("memory", scenarios / "memory/long_backpropagation.yaml", "--devices", "real", "--gpus", 1)
    predicted = run_dpcheck("memory", scenarios / "memory/long_backpropagation.yaml", "--devices=virtual", "--gpus=1")
    assert (done.status, done.json["source"]) == (1, "measured"), done
    assert done.json["peak_bytes"] == pytest.approx(predicted.json["peak_bytes"], rel=0.1)


def test_run_finds_the_long_sequence_beyond_its_steps(run_dpcheck, scenarios):
    done = run_dpcheck("run", scenarios / "memory/long_sequence.yaml", "--devices", "virtual", "--gpus", 2)
    finding = done["long_sequence"]["findings"][0]
    assert (finding["code"], finding["batch"]) == ("out-of-memory", 32), done
    assert "length 24000" in finding["message"]


def test_a_shortage_behind_a_cudnn_error_gets_its_true_name(run_dpcheck, wide):
    options = "--devices", "virtual", "--gpus", 2, "--strategy", "dp", "--gpu-memory", "12MiB"
    done = run_dpcheck("run", wide, *options, env={"DPCHECK_VIRTUAL_FAULT": "opaque"})
    finding = done["wide"]["findings"][0]
    assert (finding["code"], finding["confirmed"]) == ("out-of-memory", True), done
    assert any("CUDNN_STATUS_EXECUTION_FAILED" in line for line in finding["evidence"])
