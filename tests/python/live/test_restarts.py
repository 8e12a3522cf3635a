"""Scripts are stopped at a checkpoint, and started again on it."""

from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "restarts"
RESUME = ["--resume-with", "{checkpoint}"]
BY_HAND = (SCRIPTS / "by_hand.py").read_text()


def check(execute, text, *options):
    return execute(*options, "train.py", files={"train.py": text})


def restart_of(done):
    return next(one for one in done.results[0]["checks"] if one["name"] == "restart")


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("name", "library", "options"),
    [
        ("with_trainer", "transformers", ["--nproc", 2, *RESUME]),
        ("with_accelerate", "accelerate", ["--nproc", 2, *RESUME]),
        ("with_lightning", "lightning", RESUME),
        ("with_shards", "torch", ["--nproc", 2]),
    ],
)
def test_a_librarys_own_restart_passes(execute, name, library, options):
    pytest.importorskip(library)
    done = check(execute, (SCRIPTS / f"{name}.py").read_text(), *options)
    done.assert_passed()
    assert restart_of(done)["status"] == "held", done


@pytest.mark.corpus
def test_what_one_gpu_loses_too_is_a_note(execute):
    done = check(execute, BY_HAND, "--nproc", 2, *RESUME)
    done.assert_passed()
    assert "a restart loses the rows, on one GPU too" in done.results[0]["notes"], done


@pytest.mark.parametrize(
    ("right", "wrong", "part", "line"),
    [
        ("    optimizer.load", "    if rank == 0:\n        optimizer.load", "the optimiser's state", "optimizer.load"),
        pytest.param('["draws"][rank]', '["draws"][0]', "the random draws", "set_rng_state", marks=pytest.mark.corpus),
        pytest.param(
            *("    average.load", "    if rank == 0:\n        average.load"),
            *("the weights that no optimiser holds", "average.load"),
            marks=pytest.mark.corpus,
        ),
    ],
)
def test_the_lost_state_and_its_line_are_named(execute, right, wrong, part, line):
    done = check(execute, BY_HAND.replace(right, wrong), "--nproc", 2, *RESUME)
    finding = done.assert_found("resume-mismatch")
    assert (finding["subject"], line in done.blamed(finding)[1]) == (part, True), done


@pytest.mark.corpus
def test_a_script_that_never_loads_passes_unless_a_restart_is_asked_for(execute):
    text = BY_HAND.replace("if sys.argv[1:]:", "if False:")
    done = check(execute, text, "--nproc", 2)
    done.assert_passed()
    assert "--resume-with" in restart_of(done)["reason"]
    asked = check(execute, text, "--nproc", 2, *RESUME)
    assert (asked.status, "loads no checkpoint" in asked.stdout) == (3, True), asked
