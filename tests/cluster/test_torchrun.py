"""Real torchrun, on loopback."""

import sys

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--no-python"]
LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def outcomes(report):
    return {name: (one["verdict"], report.codes(name), report.statuses(name)) for name, one in report.scenarios.items()}


def test_two_ranks_give_the_verdicts_of_a_plain_run_in_one_report(run_dpcheck, scenarios):
    line = ["run", scenarios, "-k", "gru_tagger or tagger_width", "--devices", "virtual"]
    launched = run_dpcheck(*line, launcher=[*TORCHRUN, *LOOPBACK])
    assert (launched.status, launched.json["environment"]["world"]) == (0, 2), launched
    assert outcomes(launched) == outcomes(run_dpcheck(*line, "--gpus", 2))
    assert launched.stdout.count(" passed, ") == 1
