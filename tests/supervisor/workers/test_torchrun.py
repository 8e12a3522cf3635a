"""Real torchrun, on loopback."""

import sys

import pytest
from reports import outcomes

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--no-python"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.mark.parametrize("selection", ["tagger_width", pytest.param("gru_tagger", marks=pytest.mark.corpus)])
def test_two_ranks_give_the_verdicts_of_a_plain_run_in_one_report(run_dpcheck, scenarios, selection):
    line = ["run", scenarios, "-k", selection, "--devices", "virtual"]
    launched = run_dpcheck(*line, launcher=[*TORCHRUN, *LOOPBACK])
    assert (launched.status, launched.json["environment"]["world"]) == (0, 2), launched
    assert outcomes(launched.json) == outcomes(run_dpcheck(*line, "--gpus", 2).json)
    assert launched.stdout.count(" passed, ") == 1
