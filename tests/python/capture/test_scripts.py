"""Under `dpcheck exec` a script runs as python would run it, is stopped in time, and costs its user nothing."""

import os

import pytest

CHECKPOINT = b"three weeks of training"
COMMAND = ["--gpus", 3, "-m", "project.train", "--gpus", "9", "two words"]


@pytest.fixture(scope="module")
def checked(execute):
    return execute("--steps", 20, *COMMAND, stdin="typed\n", files={"best.pt": CHECKPOINT})


def test_a_module_gets_its_name_arguments_stdin_gpus_and_folder(checked):
    assert checked.said("started") == [f"__main__ ['--gpus', '9', 'two words'] typed 3 {checked.folder}"], checked


def test_a_healthy_subclass_with_dropout_and_evaluation_passes(checked):
    checked.assert_passed()
    assert checked.stdout.splitlines()[-1].endswith("passed, 0 failed")
    runs = [run for result in checked.results for run in result["runs"]]
    assert ("dp", 3, "ok") in [(run["strategy"], run["gpus"], run["status"]) for run in runs]


def test_the_pass_says_what_it_rests_on(checked):
    assert any("gradients" in line for result in checked.results for line in result["checked"]), checked


def test_checking_changes_neither_numbers_nor_random_state(checked, execute):
    plain = execute("--no-check", *COMMAND, stdin="typed\n")
    for label, lines in {"number": 6, "random": 4, "weights": 1}.items():
        assert len(plain.said(label)) == lines, plain
        assert checked.said(label) == plain.said(label)


def test_a_checkpoint_is_saved_elsewhere_and_loads_back(checked):
    assert (checked.folder / "best.pt").read_bytes() == CHECKPOINT
    assert list((checked.folder / "out").rglob("*best.pt"))
    assert checked.said("loaded") == checked.said("weights") != [], checked


def test_other_files_written_are_listed(checked):
    assert (checked.folder / "out/project.train-files/history.log").read_text() == "trained\n"
    assert not (checked.folder / "history.log").exists()
    assert "history.log" in checked.text


def test_an_endless_script_cannot_catch_the_stop_and_leaves_no_worker(execute):
    done = execute("--steps", 3, "endless.py")
    done.assert_passed()
    assert (len(done.said("loss")), done.said("caught")) == (72, []), done
    assert [os.path.exists(f"/proc/{process}") for process in done.said("process")] == [False] * 3


def test_failing_before_any_model_is_status_3_with_the_scripts_own_traceback(execute):
    done = execute("early.py", files={"early.py": b"def load():\n    open('corpus.txt')\nload()\n"})
    assert (done.status, done.findings) == (3, []), done
    assert "FileNotFoundError: [Errno 2] No such file or directory: 'corpus.txt'" in done.stderr
    frames = [line.rsplit("/", 1)[-1] for line in done.stderr.splitlines() if line.startswith('  File "')]
    assert [frame.removeprefix('  File "') for frame in frames] == [
        'early.py", line 3, in <module>',
        'early.py", line 2, in load',
    ]


def test_ending_before_any_model_is_status_3_and_saves_no_scenario(execute):
    done = execute("--save-scenario", "saved.py", "idle.py", files={"idle.py": b"print('ran: yes')\n"})
    assert (done.status, done.said("ran")) == (3, ["yes"]), done
    assert not (done.folder / "saved.py").exists()


def test_a_warning_appears_as_often_as_without_us(execute):
    script = """
import warnings, torch
model = torch.nn.DataParallel(torch.nn.Linear(3, 2).cuda())
for _ in range(4):
    warnings.warn("only once")
    model(torch.randn(4, 3)).square().mean().backward()
"""
    done = execute("warns.py", files={"warns.py": script})
    done.assert_passed()
    assert done.stderr.count("UserWarning: only once") == 1, done
