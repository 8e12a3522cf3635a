from pathlib import Path

import pytest
from execution import executor

SCRIPTS = Path(__file__).parent / "scripts"


@pytest.fixture
def cards(monkeypatch, tmp_path):
    """`cards("free", "busy")` has virtual GPUs in those states answer as the machine's real ones."""

    def install(*states):
        for index, state in enumerate(states):
            (tmp_path / str(index)).write_text(state)
        monkeypatch.setenv("DPCHECK_VIRTUAL_CARDS", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return install


@pytest.fixture(scope="session")
def scripts():
    return SCRIPTS


@pytest.fixture(scope="session")
def execute(command, tmp_path_factory):
    return executor(command, tmp_path_factory, SCRIPTS)
