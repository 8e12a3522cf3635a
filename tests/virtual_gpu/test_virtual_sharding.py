"""PyTorch's sharded training on virtual GPUs, one feature at a time, against a plain computation."""

import subprocess
from pathlib import Path

import pytest

PROBE = Path(__file__).with_name("sharded_features.py")


@pytest.mark.corpus
@pytest.mark.parametrize("ranks", [2, 4])
def test_every_feature_holds(command, tmp_path, ranks):
    line = [command, "exec", "--no-check", "--devices", "virtual", "--nproc", str(ranks), PROBE]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
