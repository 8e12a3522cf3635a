"""torchrun on two hosts made of namespaces."""

import json
import sys

import pytest
from reports import outcomes
from samples import BUILT_IN


@pytest.mark.corpus
def test_two_nodes_give_the_verdicts_of_a_plain_run(hosts, alone):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nnodes=2", "--master-addr=alpha"]
    line = ["dpcheck", "run", *BUILT_IN, "--devices", "virtual", "--json", "report.json"]
    for host in hosts:
        host.write(BUILT_IN)
    nodes = [host.start(*launcher, f"--node-rank={rank}", *line) for rank, host in enumerate(hosts)]
    assert [node.wait(timeout=240) for node in nodes] == [1, 1]
    written = hosts[0].project / "report.json"
    assert written.exists(), "".join(host.log() for host in hosts)
    report = json.loads(written.read_text())
    assert outcomes(report) == {name: alone[name] for name in ("healthy", "faulty")}
    assert (report["exit_status"], report["environment"]["world"]) == (1, 2)
