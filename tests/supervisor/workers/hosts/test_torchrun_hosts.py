"""torchrun on two hosts made of namespaces."""

import json
import sys

import pytest
from namespaces import ADDRESSES, wait_until
from reports import outcomes
from samples import BUILT_IN, SCRIPT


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


@pytest.mark.corpus
def test_a_script_reaches_its_ranks_on_the_other_node_and_no_server_there(hosts):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nnodes=2", "--nproc-per-node=2"]
    server = hosts[1].start(sys.executable, "-um", "http.server", "8123")
    assert wait_until(lambda: "Serving" in hosts[1].log())
    probe = "print('reached:', socket.socket().connect_ex(('beta', 8123)) == 0)\n"
    for host in hosts:
        host.write({"train.py": SCRIPT + probe})
    line = ["--master-addr=alpha", "dpcheck", "exec", "--devices", "virtual", "--json", "report.json", "train.py"]
    nodes = [host.start(*launcher, f"--node-rank={rank}", *line) for rank, host in enumerate(hosts)]
    assert [node.wait(timeout=240) for node in nodes] == [0, 0], "".join(host.log() for host in hosts)
    assert ("rank 3 is on beta" in hosts[1].log(), hosts[0].log().count("reached: False")) == (True, 2)
    assert server.poll() is None


def test_hosts_that_do_not_know_each_other_use_their_own_cards(hosts):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nnodes=2", "--nproc-per-node=2"]
    launcher += [f"--master-addr={ADDRESSES['alpha']}"]
    line = ["dpcheck", "run", "healthy.yaml", "--devices", "real", "--json", "report.json"]
    for host in hosts:
        host.write({**BUILT_IN, "cards/0": "free", "cards/1": "free"})
        (host.folder / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESSES[host.name]} {host.name}\n")
    nodes = [
        host.start(*launcher, f"--node-rank={rank}", *line, DPCHECK_VIRTUAL_CARDS="/run/project/cards")
        for rank, host in enumerate(hosts)
    ]
    assert [node.wait(timeout=240) for node in nodes] == [0, 0], "".join(host.log() for host in hosts)
    (result,) = json.loads((hosts[0].project / "report.json").read_text())["scenarios"]
    spread = [(run["strategy"], run["devices"], run["gpus"]) for run in result["runs"] if run["gpus"] > 1]
    assert spread == [("dp", "real", 2), ("ddp", "real", 4)]
