import socket
from pathlib import Path

import pytest
from execution import executor


@pytest.fixture(scope="session")
def execute(command, tmp_path_factory):
    return executor(command, tmp_path_factory, Path(__file__).parent / "scripts")


@pytest.fixture
def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
