import subprocess

import pytest


@pytest.mark.parametrize("verb", ["", "exec", "memory", "watch", "run", "replay", "doctor", "explain"])
def test_help_fits_a_screen_and_has_an_example(command, verb):
    lines = subprocess.check_output([command, *verb.split(), "--help"], text=True).splitlines()
    assert len(lines) <= 36 and max(map(len, lines)) <= 100
    assert any(line.startswith("Example: ") and f"dpcheck {verb}" in line for line in lines)
