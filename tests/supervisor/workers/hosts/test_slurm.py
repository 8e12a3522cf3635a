"""A private Slurm of one node, on a host made of namespaces."""

import json

import pytest
import slurm
from namespaces import ROOT, two_hosts, wait_until
from reports import outcomes
from samples import BUILT_IN, MIXED

# The node claims GPUs and processors that it need not have, so that the documented batch file fits on it.
CONFIGURATION = f"""{slurm.CONFIGURATION}\
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
GresTypes=gpu
NodeName=alpha CPUs=8 Gres=gpu:4
PartitionName=all Nodes=alpha Default=YES State=UP
"""
GPUS = "Name=gpu File=/tmp/gpu[0-3] Flags=no_gpu_env\n"
SETTINGS = {"SLURM_CONF": "/run/project/slurm/slurm.conf"}


@pytest.fixture(scope="module")
def node(namespaces, tmp_path_factory):
    slurm.require_programs()
    with two_hosts(tmp_path_factory.mktemp("slurm")) as (host, _):
        host.write({**MIXED, "slurm/slurm.conf": CONFIGURATION, "slurm/gres.conf": GPUS})
        for index in range(4):
            host.run("mknod", f"/tmp/gpu{index}", "c", 1, 3)  # copies of /dev/null
        host.run("mungekey", "--keyfile=/tmp/munge.key")
        slurm.prepare(host, "/tmp/munge.key")
        for daemon in ("slurmctld", "slurmd"):
            host.start(daemon, "-D", **SETTINGS)
        is_idle = lambda: host.run("sinfo", "-ho", "%t", check=False, **SETTINGS).stdout == "idle\n"  # noqa: E731
        assert wait_until(is_idle, 60), host.log()
        yield host


def test_srun_gives_the_verdicts_of_a_plain_run_in_one_report(node, alone):
    line = ["srun", "-n", 2, "dpcheck", "run", *MIXED, "--devices", "virtual", "--json", "srun.json"]
    done = node.run(*line, check=False, **SETTINGS)
    assert (done.returncode, done.stdout.count(" passed, ")) == (1, 1), done
    report = json.loads((node.project / "srun.json").read_text())
    assert (outcomes(report), report["environment"]["world"]) == (alone, 2)


@pytest.mark.corpus
def test_the_documented_batch_file_ends_with_the_checks_status(node, alone):
    line = ["sbatch", "--wait", "--parsable", "--output=job.log", "--nodes=1", "--ntasks-per-node=2"]
    line += [ROOT / "docs/examples/ci/dpcheck.sbatch", *BUILT_IN, "--devices", "virtual"]
    done = node.run(*line, check=False, **SETTINGS)
    assert done.stdout, done
    reports = node.project / "dpcheck-out" / done.stdout.strip()
    assert done.returncode == 1 and (reports / "report.json").exists(), (node.project / "job.log").read_text()
    report = json.loads((reports / "report.json").read_text())
    assert outcomes(report) == {name: alone[name] for name in ("healthy", "faulty")}
    assert report["environment"]["world"] == 2
    assert (reports / "report.xml").exists() and (reports / "report.html").exists()


SLURM_SCRIPT = """
import os, torch, torch.distributed as dist
rank, world, local = (int(os.environ[name]) for name in ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"))
torch.cuda.set_device(local)
dist.init_process_group("nccl", rank=rank, world_size=world)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 2).cuda())
for batch in torch.randn(2, 8, 3, generator=torch.Generator().manual_seed(0)):
    model(batch.chunk(world)[rank].cuda()).square().mean().backward()
"""


def test_a_script_sees_slurms_variables(node):
    node.write({"train.py": SLURM_SCRIPT})
    done = node.run("srun", "-n", 2, "dpcheck", "exec", "--devices", "virtual", "train.py", check=False, **SETTINGS)
    assert (done.returncode, "ddp on 2" in done.stdout, "against one GPU" in done.stdout) == (0, True, True), done


def test_srun_inside_a_check_is_refused_with_the_line_that_works(node):
    node.write({"save.py": "open('best.pt', 'w').write('lost')", "best.pt": "mine"})
    done = node.run("dpcheck", "exec", "--devices=virtual", "srun", "-n2", "python", "save.py", check=False, **SETTINGS)
    assert (done.returncode, (node.project / "best.pt").read_text()) == (3, "mine"), done
    assert "srun -n2 dpcheck exec python save.py" in done.stdout + done.stderr


def test_a_command_in_an_interactive_shell_runs_alone(node):
    node.write(
        {"shell.sh": '[ "$SLURM_PROCID" = 0 ] && dpcheck run healthy.yaml --devices virtual --json pty.json; exit 0'}
    )
    node.run("script", "-qec", "srun -n 4 --pty bash shell.sh", "/dev/null", check=False, **SETTINGS)
    report = json.loads((node.project / "pty.json").read_text())
    assert (report["exit_status"], report["environment"]["world"]) == (0, 1)
