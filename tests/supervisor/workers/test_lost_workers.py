"""Whatever user code does to its process, it costs one scenario."""

import json
import os
import select
import signal
import subprocess

import pytest

SCENARIO = """
import os, signal, threading, torch
strategies = "{strategy}"
def model():
    return torch.nn.Linear(3, 2)
def batches():
    return [torch.randn(4, 3)]
def step(model, batch, device):
    if {when}:
        {act}
    return model(batch).square().mean()
"""
WRAPPED = "isinstance(model, torch.nn.DataParallel)"
WAIT = "threading.Event().wait()"


def scenario(act, when=WRAPPED, strategy="dp"):
    return SCENARIO.format(act=act, when=when, strategy=strategy)


@pytest.fixture(scope="module")
def report(check_files):
    files = {
        "exits.py": scenario("os._exit(0)"),
        "exits_on_cpu.py": scenario("os._exit(0)", when=True),
        "exits_on_import.py": "import os\nbatches = os._exit(0)",
        "hangs.py": scenario(WAIT),
        "killed.py": scenario("os.kill(os.getpid(), signal.SIGKILL)"),
        "rank_exits.py": scenario("os._exit(7)", "torch.distributed.get_rank() == 1", "ddp"),
        "raises_system_exit.py": scenario("raise SystemExit(0)", when=True),
        "then_sound.py": scenario("print('1 passed, 0 failed', flush=True)"),
    }
    return check_files(files, "--timeout", 8)


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("exits", "crash", "status 0"),
        ("exits_on_cpu", "crash", "status 0"),
        ("rank_exits", "crash", "rank 1 exited with status 7"),
        ("hangs", "hang", "hangs.py"),
    ],
)
def test_a_lost_worker_is_a_finding(report, name, code, words):
    assert report.codes(name) == [code], report[name]["text"]
    assert words in report[name]["text"]


def test_a_worker_that_is_killed_each_time_is_no_finding(report):
    assert (report["killed"]["verdict"], report.codes("killed")) == ("inconclusive", [])
    assert "from outside" in report["killed"]["errors"][0]


@pytest.mark.parametrize("name", ["exits_on_import", "raises_system_exit"])
def test_leaving_with_status_zero_is_no_pass(report, name):
    assert not report[name]["passed"]


def test_the_run_goes_on_and_only_dpcheck_writes_the_report(report):
    assert report["then_sound"]["passed"], report
    assert [line for line in report.stdout.splitlines() if " passed, " in line] == ["1 passed, 5 failed, 2 skipped"]


def test_an_interrupt_reports_what_is_done_and_leaves_no_worker(command, write_files):
    folder = write_files(
        {
            "a.py": scenario("pass"),
            "b.py": scenario(f"held = open('alive', 'w'); held.write('!'); held.flush(); {WAIT}"),
        }
    )
    os.mkfifo(folder / "alive")
    line = [command, "run", ".", "--devices=virtual", "--gpus=2", "--jobs=1", "--json=report.json"]
    with (
        open(os.open(folder / "alive", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as alive,
        subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, text=True) as process,
    ):
        select.select([alive], [], [], 300)
        started = alive.read(1)
        process.send_signal(signal.SIGINT)
        printed = process.communicate()[0]
        assert (started, process.returncode) == (b"!", 130)
        assert alive.read(1) == b"", "the worker still holds its end of the pipe"
    assert printed.splitlines()[-1] == "1 passed, 0 failed, 1 skipped"
    partial = printed.partition("???? b: inconclusive")[2]
    assert "agree: CPU, 1 GPU" in partial and "since it was interrupted" in partial, printed
    assert json.loads((folder / "report.json").read_text())["exit_status"] == 130


@pytest.mark.parametrize(
    ("victim", "when", "strategy"),
    [("os.getpid()", "torch.distributed.get_rank() == 1", "ddp"), ("os.getppid()", WRAPPED, "dp")],
    ids=["rank", "fork server"],
)
def test_a_scenario_whose_worker_is_killed_once_is_checked_again(check_files, victim, when, strategy):
    once = f"open('killed', 'w').close(); os.kill({victim}, signal.SIGKILL); {WAIT}"
    report = check_files({"first.py": scenario(once, f"{when} and not os.path.exists('killed')", strategy)})
    assert (report.folder / "killed").exists()
    assert (report.status, "checked again" in report.stdout) == (0, True), report
