"""C++ models get our own scatter and gather, which must follow Python's rules, errors included."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def outcomes():
    script = Path(__file__).with_name("against_python.py")
    return json.loads(subprocess.run([sys.executable, script], stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("function", ["scatter", "gather"])
def test_random_nested_inputs(outcomes, function):
    for seed, (ours, pythons) in enumerate(outcomes[function]):
        assert ours == pythons, f"seed {seed}"
    errors = sum(pythons == "error" for _, pythons in outcomes[function])
    assert 0 < errors < len(outcomes[function]) / 2
