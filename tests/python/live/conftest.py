from pathlib import Path

import pytest
from execution import executor


@pytest.fixture(scope="session")
def execute(command, tmp_path_factory):
    return executor(command, tmp_path_factory, Path(__file__).parent / "decoys")
