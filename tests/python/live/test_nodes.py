"""Several nodes, played on this host, and the launchers that a command may begin with."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path

import pytest

LAUNCHERS = Path(__file__).parent / "launchers"
NODES = ["--nodes", 2, "--nproc", 2]
SCRIPT = """
import os, socket, torch, torch.distributed as dist
rank, local = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local)
dist.init_process_group("nccl")
if local == 0:
    for folder in ("/tmp", "/dev/shm"):
        torch.save(torch.tensor(rank), f"{folder}/dpcheck-test-first.pt")
if rank == 0:
    torch.save(torch.ones(1), "shared.pt")
dist.barrier()
torch.load("shared.pt")
firsts = [torch.load(f"{folder}/dpcheck-test-first.pt").item() for folder in ("/tmp", "/dev/shm")]
listed = sum(name.startswith("dpcheck-test-first") for name in os.listdir("/tmp"))
os.write(1, f"rank: {rank} {firsts} {listed} {torch.cuda.device_count()} {socket.gethostname()}\\n".encode())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 2).cuda())
for batch in torch.randn(2, 8, 3, generator=torch.Generator().manual_seed(0)):
    model(batch.chunk(dist.get_world_size())[rank].cuda()).square().mean().backward()
"""


def check(execute, text, *options):
    return execute(*options, "train.py", files={"train.py": text})


def launch(execute, name, *line):
    return execute(*line, files={name: (LAUNCHERS / name).read_text()})


def ranks_of(done):
    return max(run["gpus"] for run in done.results[0]["runs"])


def test_each_node_has_its_own_gpus_name_and_temporary_folders(execute):
    done = check(execute, SCRIPT, *NODES)
    done.assert_passed()
    host = os.uname().nodename
    first, second = f"[0, 0] 1 2 {host}", f"[2, 2] 1 2 {host}-node1"
    assert sorted(done.said("rank")) == [f"0 {first}", f"1 {first}", f"2 {second}", f"3 {second}"], done


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("right", "wrong", "code", "line"),
    [
        ("set_device(local)", "set_device(rank)", "tensor-on-other-gpu", "set_device"),
        ("if local == 0:", "if rank == 0:", "file-race", "firsts ="),
        ("if rank == 0:", "if local == 0:", "file-race", '"shared.pt"'),
    ],
)
def test_a_rank_and_a_local_rank_that_are_confused_are_found(execute, right, wrong, code, line):
    done = check(execute, SCRIPT.replace(right, wrong), *NODES)
    finding = done.assert_found(code)
    assert (finding["confirmed"], line in done.blamed(finding)[1]) == (True, True), done


def test_too_many_ranks_are_a_wrong_call(execute):
    done = check(execute, SCRIPT, "--nodes", 9, "--nproc", 8)
    assert (done.status, "more than the 64" in done.stderr) == (2, True), done


@pytest.mark.corpus
def test_torchruns_own_nodes_are_played(execute):
    line = ["torchrun", "--nnodes=2", "--node-rank=0", "--master-addr=head.invalid", "--nproc-per-node=2"]
    done = launch(execute, "torchrun_train.py", *line, "torchrun_train.py")
    assert (done.status, ranks_of(done)) == (0, 4), done


@pytest.mark.corpus
def test_accelerate_gets_as_many_gpus_as_it_asks_for(execute):
    pytest.importorskip("accelerate")
    line = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 3]
    done = launch(execute, "accelerate_train.py", *line, "accelerate_train.py")
    assert (done.status, ranks_of(done)) == (0, 3), done


@pytest.mark.corpus
def test_lightnings_own_nodes_are_played(execute):
    pytest.importorskip("lightning")
    done = launch(execute, "lightning_nodes.py", "lightning_nodes.py", 2)
    assert (done.status, ranks_of(done)) == (0, 4), done


@pytest.mark.corpus
@pytest.mark.parametrize("is_inside", [False, True])
def test_ranks_of_mpi_stay_ranks_in_every_run(execute, is_inside):
    if not shutil.which("mpirun") or not importlib.util.find_spec("mpi4py"):
        pytest.skip("needs mpirun and mpi4py")
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
    files = {"mpi_train.py": (LAUNCHERS / "mpi_train.py").read_text()}
    inside, outside = (mpirun, []) if is_inside else ([], mpirun)
    execute(*inside, "python", "mpi_train.py", files=files, launcher=outside).assert_found("loss-weighting")
