"""Mixtures of experts, and context parallelism."""

from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "parallel"
pytestmark = pytest.mark.corpus


def check(execute, name, right="", wrong="", devices="virtual"):
    text = (SCRIPTS / f"{name}.py").read_text()
    assert right in text
    return execute("--nproc", 2, "train.py", files={"train.py": text.replace(right, wrong)}, devices=devices)


@pytest.mark.parametrize("name", ["experts", "context", "ring"])
def test_a_healthy_one_passes(execute, name):
    check(execute, name).assert_passed()


@pytest.mark.parametrize("name", ["experts", "context", "ring"])
def test_it_passes_on_a_real_gpu(execute, real_gpu, name):
    check(execute, name, devices="shared").assert_passed()


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("experts", "        parameter.grad /= world", "            parameter.grad /= world"),
        ("experts", "if parameter is not model.experts", "if True"),
        ("context", " + rank * ids.size(1)", ""),
    ],
    ids=["experts not averaged", "experts summed with each other", "positions from zero on each rank"],
)
def test_a_fault_is_found(execute, name, right, wrong):
    done = check(execute, name, right, wrong)
    assert (done.status, done.findings[0]["severity"]) == (1, "error"), done
