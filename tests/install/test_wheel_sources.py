"""The sources that a wheel carries. They are configured and not compiled, which would take minutes."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TORCH_FREE = ["-DSKBUILD=2", "-DDPCHECK_BUILD_ENGINE=OFF", "-DDPCHECK_BUILD_TESTS=OFF"]


def cmake(*arguments):
    return subprocess.run(["cmake", *arguments], capture_output=True, text=True)


def test_they_configure_an_engine_with_their_own_json_library(tmp_path):
    sources, engine = tmp_path / "wheel/dpcheck/_sources", tmp_path / "engine"
    options = [f"-DPython_EXECUTABLE={sys.executable}", "-DDPCHECK_BUILD_COMMAND=OFF", "-DDPCHECK_BUILD_TESTS=OFF"]
    for arguments in (
        ["-S", ROOT, "-B", tmp_path / "build", *TORCH_FREE],
        ["--install", tmp_path / "build", "--component", "wheel-sources", "--prefix", tmp_path / "wheel"],
        ["-S", sources, "-B", engine, f"-DCMAKE_PREFIX_PATH={sources / 'json'}", *options],
    ):
        result = cmake(*arguments)
        assert result.returncode == 0, result.stderr

    commands = [entry["command"] for entry in json.loads((engine / "compile_commands.json").read_text())]
    assert any(f"{sources}/json/include" in command for command in commands)
    assert (sources / "json/include/nlohmann/json.hpp").exists()
    assert not any(f"{ROOT}/src" in command for command in commands)


def test_missing_libraries_are_named_in_one_line(tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"]
    result = cmake("-S", ROOT, "-B", tmp_path, *TORCH_FREE, *hidden)
    assert "apt-get install -y nlohmann-json3-dev libcli11-dev libfmt-dev libyaml-cpp-dev\n" in result.stderr
