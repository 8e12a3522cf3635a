"""Whatever happens to a run, it ends with the right status and what it has so far, and leaves nothing behind."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

ALL = "a.yaml", "b.yaml", "c.yaml"
# Slurm only starts the tasks and sets these, so a shell can stand in for it and leave the survivor alone.
TWO_TASKS = [
    "sh",
    "-c",
    "export SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=1 SLURM_JOB_ID=$$ SLURM_STEP_ID=0;"
    'SLURM_PROCID=1 "$@" & SLURM_PROCID=0 "$@"',
    "sh",
]


def supervisor(job, variable):
    return job.processes(variable, "dpcheck")[0]


def test_ctrl_c(start):
    job = start(*ALL)
    job.await_first_result()
    os.killpg(job.process.pid, signal.SIGINT)
    assert job.end() == 130
    job.assert_interrupted_after_a()


def test_ctrl_c_under_mpirun(start, mpirun):
    job = start(*ALL, launcher=mpirun(2))
    job.await_first_result()
    os.killpg(job.process.pid, signal.SIGINT)
    assert job.end() != 0
    job.assert_interrupted_after_a()


def test_a_killed_supervisor_takes_its_workers_along(start):
    job = start(*ALL)
    job.await_first_result()
    job.process.kill()
    assert job.end() == -signal.SIGKILL
    assert not (job.folder / "report.json").exists()


@pytest.mark.parametrize(("how", "words"), [(signal.SIGKILL, "has gone"), (signal.SIGSTOP, "has been silent")])
def test_a_rank_of_the_launcher_that_is_lost_is_status_3(start, how, words):
    job = start(*ALL, launcher=TWO_TASKS)
    job.await_first_result()
    rank = supervisor(job, "SLURM_PROCID=1")
    os.kill(rank, how)
    if how == signal.SIGSTOP:
        assert job.wait_until(lambda: (job.folder / "report.json").exists())
        os.kill(rank, signal.SIGCONT)
    assert job.end() == 3, job.errors
    assert "rank 1 on host" in job.report["error"]
    assert words in job.report["error"]
    assert job.verdicts["a"] == "consistent"
    assert "inconsistent" not in job.verdicts.values()


def test_ranks_end_when_the_first_is_killed(start):
    job = start(*ALL, launcher=TWO_TASKS)
    job.await_first_result()
    os.kill(supervisor(job, "SLURM_PROCID=0"), signal.SIGKILL)
    assert job.end() != 0
    assert "rank 0 on host" in job.errors


def test_a_killed_rank_under_mpirun_is_no_finding(start, mpirun):
    job = start(*ALL, launcher=mpirun(2))
    job.await_first_result()
    os.kill(supervisor(job, "OMPI_COMM_WORLD_RANK=1"), signal.SIGKILL)
    assert job.end() != 0
    job.assert_interrupted_after_a()


def test_a_closed_pipe_costs_no_report(start):
    job = start("a.yaml", "c.yaml")
    job.process.stdout.close()
    assert (job.end(), job.verdicts) == (0, {"a": "consistent", "c": "consistent"})


def test_a_full_disk_keeps_the_earlier_report_and_leaves_no_shared_memory(start):
    if subprocess.run(
        ["unshare", "--mount", "mount", "-t", "tmpfs", "none", "/dev/shm"], capture_output=True
    ).returncode:
        pytest.skip("needs a mount namespace")
    steps = (
        "mount -t tmpfs none /dev/shm; mkdir full; mount -t tmpfs -o size=8k none full; cd full;"
        'cp ../earlier.json report.json; cat /dev/zero > rest 2>/dev/null; "$@"; status=$?;'
        "{ cat report.json; ls -A; ls -A /dev/shm; } > ../left.txt; exit $status"
    )
    earlier = '{"format":1,"exit_status":0}'
    launcher = ["unshare", "--mount", "sh", "-c", f"echo '{earlier}' > earlier.json; {steps}", "sh"]
    job = start("../a.yaml", launcher=launcher)
    job.await_first_result()
    assert job.end() == 3
    assert "report.json could not be written" in job.errors
    assert (job.folder / "left.txt").read_text().split() == [earlier, "report.json", "rest"]


def test_two_runs_at_once_do_not_collide(start):
    jobs = [start("a.yaml", "c.yaml", launcher=launcher) for launcher in (TWO_TASKS, TWO_TASKS)]
    assert [(job.end(), job.verdicts) for job in jobs] == [(0, {"a": "consistent", "c": "consistent"})] * 2
    assert not any(list((job.folder / "tmp").iterdir()) for job in jobs)


def listening_addresses(processes):
    links = {link.readlink().name for one in processes for link in Path(f"/proc/{one}/fd").iterdir() if link.exists()}
    rows = [
        row.split()
        for table in ("tcp", "tcp6")
        for path in Path("/proc/net").glob(table)
        for row in path.read_text().splitlines()[1:]
    ]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links}


@pytest.mark.parametrize("launched", [False, True])
def test_nothing_listens_beyond_loopback(start, mpirun, launched):
    job = start(
        *ALL,
        launcher=["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo", "-n", "2"]
        * launched,
    )
    job.await_first_result()
    ours = job.processes(program="dpcheck") + job.processes(program="dpcheck-worker")
    assert listening_addresses(ours) == {"0100007F"}


def test_what_exec_captures_is_private_and_goes_with_an_interrupt(start):
    script = (
        "import time, torch\ntorch.nn.Linear(2, 2)(torch.ones(4, 2))\nprint('pass a:', flush=True)\ntime.sleep(600)"
    )
    job = start("train.py", files={"train.py": script}, verb="exec")
    job.await_first_result()
    [kept] = (job.folder / "tmp").glob("dpcheck-*")
    [written] = job.folder.glob("dpcheck-out/.running/*")
    copies = list(kept.glob("0/[0-9]*"))
    assert {path.suffix for path in copies} == {"", ".calls", ".jsonl"}
    assert {path.stat().st_mode & 0o077 for path in (kept, written, *copies)} == {0}
    os.killpg(job.process.pid, signal.SIGINT)
    assert job.end() == 130
    assert not list((job.folder / "tmp").glob("dpcheck-*"))
