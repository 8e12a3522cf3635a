"""Generated scripts pass, and with one fault planted they do not. DPCHECK_SEEDS=300-399 takes other seeds."""

import os
import random

import pytest
from corpus import sampled
from generator import generate

FIRST, LAST = map(int, os.getenv("DPCHECK_SEEDS", "200-299").split("-"))
SEEDS = sampled([str(seed) for seed in range(FIRST, LAST + 1)], ["221"])


def check(execute, script, text):
    nodes = script.features["nodes"]
    return execute(
        "--nodes", nodes, "--nproc", script.features["ranks"] // nodes, "generated.py", files={"generated.py": text}
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_it_passes(execute, seed):
    script = generate(int(seed))
    done = check(execute, script, script.text)
    assert (done.status, done.findings) == (0, []), (script.features, done)


@pytest.mark.parametrize("seed", SEEDS)
def test_with_a_fault_it_is_found(execute, seed):
    script = generate(int(seed))
    fault = random.Random(seed).choice(script.faults)
    done = check(execute, script, script.with_fault(fault))
    assert done.status == 1, (script.features, fault, done)


@pytest.mark.corpus
def test_shards_with_rates_of_their_own_are_found(execute):
    script = generate(100)
    assert script.features["wrapper"] == "fsdp"
    check(execute, script, script.with_fault("own rate")).assert_found("ranks-out-of-sync")
