"""Scripts that would cost their users a file, or their patience."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

# By trap: the words after `exec`, the files that are there before, and those listed as written and as removed.
LOSSES = {
    "own_pythonpath": ("./train.sh", "best.pt", "best.pt", ""),
    "replay_imports": ("train.py", "experiment/runs/best.pt", "", "experiment/runs"),
    "forward_saves": ("train.py", "prototypes.pt", "prototypes.pt", ""),
    "scratch_rotation": ("train.py ../tmp/run", "../tmp/run/step_900.pt", "", "../tmp/run/step_900.pt"),
    "unseen_writers": ("train.py", "package.pt weights.bin old.pt", "package.pt weights.bin scores.db", "old.pt"),
    "latest_pointer": ("train.py", "runs/step_900/model.pt runs/latest.txt", "runs/latest runs/latest.txt", ""),
    "unlisted_removal": ("train.py", "results.csv notes.txt", "notes.txt", "results.csv"),
}


@pytest.mark.parametrize("trap", LOSSES)
def test_no_file_is_lost_and_each_change_is_listed(anywhere, trap):
    words, files, written, removed = (text.split() for text in LOSSES[trap])
    anywhere.add_trap(trap)
    anywhere.add(dict.fromkeys(files, "mine"))
    if trap == "latest_pointer":
        os.symlink("step_900", anywhere.folder / "runs/latest")
    before = anywhere.state()
    assert anywhere.run("--steps=12", *words, cwd="experiment" if trap == "replay_imports" else ".") == 0, anywhere
    assert anywhere.state() == before
    assert (set(written) - set(anywhere.written), anywhere.removed) == (set(), removed)
    assert all(os.path.lexists(kept) for kept in anywhere.written.values())
    assert 1 <= sum(line.startswith("files: ") for line in anywhere.text.splitlines()) <= 3


def test_changes_are_listed_when_the_script_fails_before_its_model(project):
    project.add_trap("unlisted_removal")
    project.add({"results.csv": "mine", "notes.txt": "mine"})
    assert project.run("train.py", "fail") == 3
    assert (list(project.written), project.removed) == (["notes.txt"], ["results.csv"])


def test_saving_a_scenario_imports_the_script_inside_the_fence(anywhere):
    anywhere.add_trap("save_scenario_wipes")
    anywhere.add({"runs/best.pt": "mine"})
    assert anywhere.run("--save-scenario", "saved.py", "train.py") == 0, anywhere
    assert (anywhere.folder / "runs/best.pt").read_text() == "mine"
    assert "def model(" in (anywhere.folder / "saved.py").read_text()


@pytest.mark.parametrize("start", ["python -I", pytest.param("python -E", marks=pytest.mark.corpus), "env -i"])
def test_a_python_that_ignores_the_environment_is_checked(project, start):
    project.add_trap("report_over_script")
    words = f"env -i {sys.executable}" if start == "env -i" else start
    assert project.run("sh", "-c", f"{words} train.py") == 0, project


def test_a_python_without_site_is_stopped_before_it_trains(project):
    project.add({"train.py": f"import sys; sys.path += {sys.path}; import torch; print('trained')"})
    assert project.run("sh", "-c", "python -S train.py") == 3
    assert ("-S" in project.report["error"], "trained" in project.text.splitlines()) == (True, False), project


def test_an_environment_with_another_torch_is_stopped_and_named(project):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project.folder / "env"], check=True)
    torch = next(project.folder.glob("env/lib/*/site-packages")) / "torch"
    project.add({torch / "__init__.py": "print('trained')", torch / "version.py": "__version__ = '1.13.1'"})
    assert project.run("sh", "-c", ". env/bin/activate; unset PYTHONPATH; python -c 'import torch'") == 3
    assert ("torch 1.13" in project.report["error"], "trained" in project.text) == (True, False), project


def test_ranks_that_never_meet_end_with_that_cause(project):
    project.add_trap("hard_coded_world")
    assert project.run("--nproc=2", "--timeout=5", "train.py") == 3
    assert "the ranks never met" in project.report["error"]
    assert "train.py:10 waits for 4 ranks, and only these came: 0, 1" in project.report["error"]


def test_a_loop_that_redraws_is_named(project):
    project.add_trap("redraw_loop")
    assert project.run("train.py") == 3
    assert "train.py:17 draws again and again" in project.text


def runs(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("options", [[], ["--no-check"]])
def test_nothing_is_left_when_dpcheck_is_killed(project, options):
    before = project.state()
    program = "echo $DPCHECK_SCRIPT; setsid sleep 600 & echo $$ $!; sleep 600"
    with project.start(*options, "sh", "-c", program) as process:
        notes, processes = process.stdout.readline().split()[-1], process.stdout.readline().split()
        assert [os.path.isdir(notes), *map(runs, processes)] == [True] * 3
        process.send_signal(signal.SIGKILL)

    def left():
        return [*filter(runs, processes), *project.folder.iterdir(), *(project.state().keys() - before.keys())]

    deadline = time.monotonic() + 60
    while left() and time.monotonic() < deadline:
        time.sleep(0.1)
    assert left() == []
