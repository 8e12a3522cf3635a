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


DIVISION = "        parameter.grad /= world"
FAULTS = {
    "experts not averaged": ("experts", DIVISION, "    " + DIVISION, "loss-weighting", "optimizer.step"),
    "experts summed with each other": (
        *("experts", "if parameter is not model.experts", "if True", "missing-reduction", "all_reduce"),
    ),
    "positions from zero on each rank": ("context", " + rank * ids.size(1)", "", "index-out-of-shard", "places ="),
    "a mask that shows the future": (
        *("context", "<= places[:, None]", "<= places[:, None] + rank", "unexplained", "backward"),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_located(execute, fault):
    name, right, wrong, code, line = FAULTS[fault]
    done = check(execute, name, right, wrong)
    finding = done.assert_found(code)
    assert (finding["confirmed"], line in done.blamed(finding)[1]) == (code != "unexplained", True), done
