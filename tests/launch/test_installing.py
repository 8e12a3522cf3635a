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
    if [ "$5" = --target ]; then mkdir -p "$6"; exit; fi
    mkdir -p "$0.site/torch" && touch "$0.site/torch/__init__.py"
    echo "__version__ = '2.11.0'" > "$0.site/torch/version.py" ;;
  -c*) PYTHONPATH="$PYTHONPATH:$0.site" "{sys.executable}" -S "$@" | sed "s|{sys.executable}|$0|" ;;
  *) exec "{sys.executable}" -S "$@" ;;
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
    bare.set_torch("2.8.0")
    stderr = bare.run().stderr
    assert "your torch 2.8.0 is older" in stderr
    assert "building for torch 2.11.0" in stderr
    assert "building for torch 2.8.0" in bare.run(DPCHECK_PYTHON="python3").stderr


def test_a_named_python_without_torch_is_refused(bare):
    shutil.rmtree(bare.site)
    result = bare.run(DPCHECK_PYTHON="python3")
    assert result.returncode == 3
    assert "not a Python that has torch" in result.stderr
    assert bare.calls() == []


def test_missing_modules_go_to_the_cache_and_onto_the_path(bare):
    (bare.site / "numpy.py").touch()
    (bare.site / "pip.py").touch()
    bare.write("src/command.sh", "#!/bin/sh\nenv")
    result = bare.run("exec")
    assert result.returncode == 0, result.stderr
    [folder] = (bare.cache / "modules").iterdir()
    assert f"PYTHONPATH={bare.site}:{folder}" in result.stdout.splitlines()
    [call] = bare.calls()
    assert call.endswith(f"--target {folder}.partial cloudpickle")


def test_a_missing_library_is_announced_and_installed(without_yaml):
    result = without_yaml.run("x")
    assert result.stdout == "x\n"
    assert "installing Debian packages: libyaml-cpp-dev" in result.stderr
    assert "libyaml-cpp-dev" in without_yaml.calls()[-1].split()


def test_if_it_cannot_install_it_prints_the_line(without_yaml):
    result = without_yaml.run(APT_STATUS="100")
    assert result.returncode == 3
    assert result.stderr.splitlines()[-1] == "  sudo apt-get update && sudo apt-get install -y libyaml-cpp-dev"


@pytest.mark.parametrize("version", ["2.8", "3.0", "2.11; rm", "latest"])
def test_a_wheel_for_a_torch_that_is_not_supported_is_refused(checkout, version):
    result = checkout.run("--torch", "2.11", version, program="launch/wheel")
    assert result.returncode == 2
    assert f"{version!r} is not a release of torch from 2.9 on" in result.stderr
