"""The system's own Python has modules such as `math` built in, and they have no file."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

SYSTEM = "/usr/bin/python3"
SCRIPT = Path(__file__).parent / "corpus/field/scaled_attention.py"


def test_a_model_that_uses_math_is_checked_under_the_systems_python(execute, monkeypatch):
    probe = f"import sys; assert 'math' in sys.builtin_module_names and sys.version_info[:2] == {sys.version_info[:2]}"
    if not os.path.exists(SYSTEM) or subprocess.run([SYSTEM, "-c", probe], capture_output=True).returncode != 0:
        pytest.skip("needs Debian's or Ubuntu's Python, of this version")
    monkeypatch.setenv("PYTHONPATH", str(Path(torch.__file__).parents[1]), prepend=os.pathsep)
    execute(SYSTEM, "train.py", files={"train.py": SCRIPT.read_text()}).assert_passed()
