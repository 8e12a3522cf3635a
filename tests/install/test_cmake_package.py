"""`cmake --install` of the build under test, and a plugin made with find_package(dpcheck)."""

import json
import os
import subprocess
from pathlib import Path

import pytest

PLUGIN = Path(__file__).with_name("plugin")
# A user has none of the variables that point the other tests at the build tree.
PLAIN = {name: value for name, value in os.environ.items() if not name.startswith("DPCHECK")}


def run(*command, **options):
    return subprocess.run(command, env=PLAIN, capture_output=True, text=True, **options)


def succeed(*command):
    result = run(*command)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def prefix(engine, tmp_path):
    succeed("cmake", "--install", Path(engine).parents[1], "--prefix", tmp_path / "first")
    return (tmp_path / "first").rename(tmp_path / "moved prefix")


def test_a_plugin_builds_and_its_finding_has_a_line(prefix, tmp_path):
    build = tmp_path / "build"
    succeed("cmake", "-S", PLUGIN, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    succeed("cmake", "--build", build)
    command = (build / "command.txt").read_text()
    assert command == str(prefix / "bin/dpcheck")

    options = ["--devices", "virtual", "--gpus", "2", "--json", "report.json"]
    result = run(command, "run", build / "libcentred.so", *options, cwd=tmp_path)
    assert result.returncode == 1, result.stdout + result.stderr
    finding = json.loads((tmp_path / "report.json").read_text())["scenarios"][0]["findings"][0]
    assert finding["code"] == "tensor-left-on-cpu"
    assert Path(finding["file"]).name == "centred.cpp"
    assert "the fault" in (PLUGIN / "centred.cpp").read_text().splitlines()[finding["line"] - 1]


def test_the_package_is_refused_once_its_torch_is_gone(prefix, tmp_path):
    config = prefix / "lib/cmake/dpcheck/dpcheckConfig.cmake"
    config.write_text(config.read_text().replace('set(DPCHECK_TORCH_DIR "', f'set(DPCHECK_TORCH_DIR "{tmp_path}'))
    result = run("cmake", "-S", PLUGIN, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert result.returncode != 0
    assert "build and install it again" in " ".join(result.stderr.split())
