"""A private Slurm of two nodes, which share a folder."""

import sys

import pytest
import slurm
from namespaces import ROOT, two_hosts, wait_until
from samples import SCRIPT

pytestmark = pytest.mark.corpus

CONFIGURATION = f"""{slurm.CONFIGURATION}\
WaitTime=5
NodeName=alpha,beta CPUs=4
PartitionName=all Nodes=alpha,beta Default=YES State=UP
"""
SETTINGS = {"SLURM_CONF": "/run/meeting/slurm.conf"}
LAUNCHERS = ROOT / "tests/python/live/launchers"


@pytest.fixture(scope="module")
def srun(namespaces, tmp_path_factory):
    """`srun(files, tasks on each node, *words of exec)`"""
    slurm.require_programs()
    folder = tmp_path_factory.mktemp("slurm")
    with two_hosts(folder) as hosts:
        (folder / "meeting/slurm.conf").write_text(CONFIGURATION)
        hosts[0].run("mungekey", "--keyfile=/run/meeting/munge.key")
        for host in hosts:
            slurm.prepare(host, "/run/meeting/munge.key")
            host.start("slurmd", "-D", **SETTINGS)
        hosts[0].start("slurmctld", "-D", **SETTINGS)
        is_idle = lambda: hosts[0].run("sinfo", "-ho", "%t %D", check=False, **SETTINGS).stdout == "idle 2\n"  # noqa: E731
        assert wait_until(is_idle, 60), hosts[0].log()

        def run(files, tasks, *words):
            for name, text in files.items():
                (folder / "meeting" / name).write_text(text)
            line = ["srun", "-N2", f"--ntasks-per-node={tasks}", "--chdir=/run/meeting", "dpcheck", "exec"]
            return hosts[0].run(*line, "--devices=virtual", *words, check=False, **SETTINGS)

        yield run


def test_one_node_reads_what_the_other_has_saved(srun):
    shares = "if rank == 0:\n    torch.save(data, 'shared.pt')\ndist.barrier()\ntorch.load('shared.pt')\n"
    done = srun({"train.py": SCRIPT + shares}, 1, "train.py")
    assert (done.returncode, "rank 1 is on beta" in done.stdout, "ddp on 2" in done.stdout) == (0, True, True), (
        done.stdout + done.stderr
    )


def test_torchrun_on_each_node(srun):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    done = srun({"train.py": SCRIPT}, 1, *torchrun, "--rdzv-backend=c10d", "--rdzv-endpoint=alpha:29400", "train.py")
    assert (done.returncode, "rank 3 is on beta" in done.stdout, "ddp on 4" in done.stdout) == (0, True, True), (
        done.stdout + done.stderr
    )


def test_lightning_finds_slurms_nodes(srun):
    pytest.importorskip("lightning")
    done = srun({"train.py": (LAUNCHERS / "lightning_nodes.py").read_text()}, 2, "train.py", 2)
    assert (done.returncode, "ddp on 4" in done.stdout) == (0, True), done.stdout + done.stderr
