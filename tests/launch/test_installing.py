import shutil
import sys

import pytest

# A Python that sees only PYTHONPATH and gives this script as its path. Its venv and pip only pretend.
BARE_PYTHON = f"""
case "$1 $2" in
  "-m venv") mkdir -p "$4/bin" && cp "$0" "$4/bin/python" ;;
  "-m pip")
    echo "$0 $*" >> "$CALLS"
    [ -z "$PIP_FAILS" ] || exit 1
    if [ "$6" = --target ]; then mkdir -p "$7"; exit; fi
    mkdir -p "$0.site/torch" && touch "$0.site/torch/__init__.py"
    echo "__version__ = '2.11.0'" > "$0.site/torch/version.py" ;;
  *) PYTHONPATH="$PYTHONPATH:$0.site" "{sys.executable}" -S "$@" | sed "s|^{sys.executable}$|$0|" ;;
esac
"""


@pytest.fixture
def bare(checkout):
    checkout.add_tool("python3", BARE_PYTHON)
    checkout.environment["PYTHONPATH"] = str(checkout.site)
    return checkout


@pytest.fixture
def without_yaml(checkout):
    checkout.add_tool("c++", "! grep -q yaml-cpp")
    checkout.environment.pop("CXX", None)
    checkout.environment.pop("CMAKE_PREFIX_PATH", None)
    return checkout


def test_without_torch_the_pinned_one_goes_to_the_cache_once(bare):
    shutil.rmtree(bare.site)
    ranks = [bare.start("x") for _ in range(2)]
    assert [rank.communicate()[0] for rank in ranks] == ["x\n", "x\n"]
    [call] = [call for call in bare.calls() if "pip" in call.split()]
    assert call.startswith(f"{bare.cache}/torch-2.11.0/bin/python -m pip install")
    assert "torch==2.11.0" in call.split()


def test_a_failed_download_is_tried_again(bare):
    shutil.rmtree(bare.site)
    assert bare.run("x", PIP_FAILS="1").returncode == 3
    assert bare.run("x").stdout == "x\n"


def test_an_old_torch_is_passed_over_unless_it_is_named(bare):
    bare.set_torch("2.9.1")
    stderr = bare.run().stderr
    assert "your torch 2.9.1 is older" in stderr
    assert "building for torch 2.11.0" in stderr
    assert "building for torch 2.9.1" in bare.run(DPCHECK_PYTHON="python3").stderr


def test_a_named_python_without_torch_is_refused(bare):
    shutil.rmtree(bare.site)
    result = bare.run(DPCHECK_PYTHON="python3")
    assert result.returncode == 3
    assert "not a Python that has torch" in result.stderr
    assert bare.calls() == []


def test_missing_modules_go_to_the_cache_and_onto_the_path(bare):
    (bare.site / "numpy.py").touch()
    script = 'set -e; source "$0"; inspect_python python3; use_modules numpy cloudpickle; env'
    (bare.site / "pip.py").touch()
    result = bare.run(program="launch/lib/setup.sh", before=("bash", "-c", script))
    [folder] = (bare.cache / "modules").iterdir()
    assert f"PYTHONPATH={bare.site}:{folder}" in result.stdout.splitlines()
    [call] = bare.calls()
    assert call.endswith(f"--target {folder}.partial cloudpickle")


def test_a_missing_library_is_announced_and_installed(without_yaml):
    result = without_yaml.run("x")
    assert result.stdout == "x\n"
    assert "installing Debian packages: libyaml-cpp-dev" in result.stderr
    assert "libyaml-cpp-dev" in without_yaml.calls()[-1].split()


def test_without_the_right_to_install_it_prints_the_line(without_yaml):
    without_yaml.add_tool("id", "echo 1000")
    without_yaml.add_tool("sudo", "exit 1")
    result = without_yaml.run()
    assert result.returncode == 3
    assert result.stderr.splitlines()[-1] == "  sudo apt-get update && sudo apt-get install -y libyaml-cpp-dev"
    assert without_yaml.calls() == []


def test_mpi_is_optional_and_tried_once(checkout):
    checkout.add_tool("mpicxx", "exit 1")
    result = checkout.run("x", APT_STATUS="100")
    assert (result.returncode, result.stdout) == (0, "x\n")
    assert "going on without MPI" in result.stderr
    calls = checkout.calls()
    checkout.write("src/new.cpp", "")
    checkout.run(APT_STATUS="100")
    assert (len(checkout.builds()), checkout.calls()) == (2, calls)
