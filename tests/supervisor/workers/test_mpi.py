"""Real Open MPI, on loopback."""

import ctypes.util
import subprocess

import pytest
from reports import outcomes

SELECTIONS = [
    pytest.param("lstm_classifier or (tagger_width and not fixed)", id="few"),
    pytest.param("lstm_classifier or han_order or tagger_width or batch_norm", id="many", marks=pytest.mark.corpus),
]


@pytest.fixture(scope="module")
def launcher(mpirun):
    return mpirun(2)


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.parametrize("devices", ["virtual", pytest.param("shared", marks=pytest.mark.gpu)])
def test_two_ranks_give_the_verdicts_of_a_plain_run_in_one_report(
    run_dpcheck, scenarios, launcher, devices, selection, request
):
    if devices == "shared":
        request.getfixturevalue("real_gpu")
    line = ["run", scenarios, "-k", selection, "--devices", devices]
    launched = run_dpcheck(*line, launcher=launcher)
    assert launched.status == 0, launched
    assert outcomes(launched.json) == outcomes(run_dpcheck(*line, "--gpus", 2).json)
    assert launched.json["environment"]["world"] == 2
    assert launched.stdout.count("pass lstm_classifier") == launched.stdout.count(" passed, ") == 1
    ranks = launched["lstm_classifier"]["runs"][-1]
    assert (ranks["strategy"], ranks["gpus"]) == ("ddp", 2)
    assert (ranks["transport"] == "nccl") == (devices == "shared")


def test_python_ranks_live_under_the_launchers_and_their_crash_is_a_finding(check_files, launcher):
    scenario = """
        import os, torch
        strategies = "ddp"
        def model():
            return torch.nn.Linear(3, 2)
        def batches():
            return [torch.randn(4, 3)]
        def step(model, batch, device):
            assert "OMPI_COMM_WORLD_RANK" not in os.environ
            if {crashes} and torch.distributed.get_rank() == 1:
                os._exit(7)
            return model(batch).square().mean()
    """
    files = {"crashes.py": scenario.format(crashes=True), "sound.py": scenario.format(crashes=False)}
    report = check_files(files, launcher=launcher)
    assert (report.status, report.codes("crashes")) == (1, ["crash"]), report
    assert report["sound"]["passed"], report


def test_a_wrong_call_ends_every_rank(run_dpcheck, launcher):
    report = run_dpcheck("run", "gone.yaml", launcher=launcher)
    assert (report.status, report.stderr.count("no such file")) == (2, 1), report


def test_the_command_is_not_linked_to_mpi(command):
    assert "libmpi" not in subprocess.run(["ldd", command], capture_output=True, text=True, check=True).stdout


def test_a_launcher_whose_library_is_missing_is_named(run_dpcheck, scenarios):
    if ctypes.util.find_library("mpich"):
        pytest.skip("needs a machine without MPICH")
    report = run_dpcheck("run", scenarios, env={"PMI_SIZE": "2", "PMI_RANK": "0"})
    assert report.status == 3, report
    assert "libmpi.so.12 cannot be loaded" in report.stderr


def test_a_world_of_one_is_no_launcher(run_dpcheck, scenarios, mpirun):
    report = run_dpcheck("run", scenarios, "-k", "rnn_classifier", "--devices=virtual", "--gpus=2", launcher=mpirun(1))
    assert report.status == 0, report
