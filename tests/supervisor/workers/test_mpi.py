"""Real Open MPI, on loopback."""

import os
from pathlib import Path

import pytest
from reports import outcomes

SELECTIONS = [
    pytest.param("lstm_classifier or (tagger_width and not fixed)", id="few"),
    pytest.param("lstm_classifier or han_order or tagger_width or batch_norm", id="many", marks=pytest.mark.corpus),
]


@pytest.fixture(scope="module")
def launcher(mpirun, command):
    if b"libmpi" not in Path(command).read_bytes():
        pytest.skip("needs a build with MPI")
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


@pytest.fixture
def without_mpi():
    if "DPCHECK_WITHOUT_MPI" not in os.environ:
        pytest.skip("needs DPCHECK_WITHOUT_MPI, which ctest sets")
    return os.environ["DPCHECK_WITHOUT_MPI"]


def test_a_build_without_mpi_stops_under_mpirun(run_dpcheck, scenarios, mpirun, without_mpi):
    report = run_dpcheck("run", scenarios, launcher=mpirun(2), program=without_mpi)
    assert report.status == 3, report
    assert "built without MPI" in report.stderr
    assert "passed" not in report.stdout


def test_a_world_of_one_is_no_launcher(run_dpcheck, scenarios, engine, mpirun, without_mpi):
    line = ["run", scenarios, "-k", "rnn_classifier", "--devices=virtual", "--gpus=2"]
    report = run_dpcheck(*line, launcher=mpirun(1), program=without_mpi, env={"DPCHECK_ENGINE": engine})
    assert report.status == 0, report
