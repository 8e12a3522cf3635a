"""`dpcheck exec --no-check` runs a script as python would, on virtual GPUs."""

import os
import subprocess

import pytest

SCRIPTS = {
    "plain.py": """
        import subprocess, sys, torch
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
        model = torch.nn.DataParallel(torch.nn.Linear(2, 2).cuda())
        print(__name__, sys.argv[1:], input(), model.device_ids, model(torch.ones(8, 2)).device, child.pid)
        sys.exit(7)
    """,
    "ranks.py": """
        import os, torch, torch.distributed as dist
        dist.init_process_group("nccl")
        total = torch.tensor([1.0 + dist.get_rank()], device=int(os.environ["LOCAL_RANK"]))
        dist.all_reduce(total)
        os.write(1, f"{total.device} {total.item()}\\n".encode())
        dist.destroy_process_group()
    """,
    "graph.py": "import torch\ntorch.cuda.CUDAGraph()",
}


@pytest.fixture(scope="module")
def execute(command, write_files):
    folder = write_files(SCRIPTS)

    def run(*arguments):
        line = [command, "exec", "--devices=virtual", *arguments]
        return subprocess.run(line, cwd=folder, input="typed\n", capture_output=True, text=True, timeout=300)

    return run


def test_a_script_gets_its_arguments_and_gpus_and_leaves_no_child(execute):
    done = execute("--no-check", "--gpus", "3", "plain.py", "--gpus", "9")
    said, child = done.stdout.rsplit(maxsplit=1)
    assert (done.returncode, said, done.stderr) == (7, "__main__ ['--gpus', '9'] typed [0, 1, 2] cuda:0", "")
    assert not os.path.exists(f"/proc/{child}")


def test_ranks_meet_under_the_name_nccl(execute):
    done = execute("--no-check", "--nproc", "2", "-m", "ranks")
    assert (done.returncode, sorted(done.stdout.splitlines())) == (0, ["cuda:0 3.0", "cuda:1 3.0"]), done.stderr


def test_what_virtual_gpus_lack_is_status_3_with_its_name(execute):
    done = execute("--no-check", "graph.py")
    assert done.returncode == 3
    assert "dpcheck: virtual GPUs cannot provide CUDA graphs" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--no-check"], "needs a script"), (["--no-check", "gone.py"], "gone.py")],
)
def test_a_wrong_call_is_status_2(execute, arguments, cause):
    done = execute(*arguments)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
