"""The real Python package, laid out as pip would, around a command and an engine that take no time to build."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[2] / "src/python/dpcheck"
ENGINE = """
cmake_minimum_required(VERSION 3.25)
project(stand_in NONE)
file(APPEND "$ENV{BUILDS}" "built\\n")
install(FILES "${DPCHECK_TORCH_DIR}/version.py" DESTINATION lib/dpcheck)
"""
COMMAND = """#!/bin/sh
echo "${0##*/} $*"
[ -z "$DPCHECK_ENGINE" ] || { echo "$DPCHECK_PYTHON"; cat "$DPCHECK_ENGINE/version.py"; }
"""
FIRST, SECOND = "__version__ = '2.11.0+cu130'", "__version__ = '2.12.1'"


class Site:
    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(PACKAGE, folder / "dpcheck")
        self.write("dpcheck/_sources/CMakeLists.txt", ENGINE)
        self.write("dpcheck/_bin/dpcheck", COMMAND).chmod(0o755)
        self.write("torch/__init__.py", "raise ImportError('the script must not import torch')")
        self.write("torch/version.py", FIRST)
        self.write("torch/lib/libtorch_cpu.so", "")
        self.write("builds", "")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def start(self, *arguments, **variables):
        environment = {"PATH": os.environ["PATH"], "PYTHONPATH": self.folder, "BUILDS": self.folder / "builds"}
        environment |= {"DPCHECK_CACHE": self.folder / "a cache", **variables}
        command = [sys.executable, "-S", "-m", "dpcheck", *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=environment, cwd=self.folder, **pipes)

    def run(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)

    def add_engine(self, minor, abi=None):
        engine = f"dpcheck/_engines/torch-{minor}/lib/dpcheck"
        self.write(f"{engine}/_native.{abi or sysconfig.get_config_var('SOABI')}.so", "")
        self.write(f"{engine}/version.py", f"ready for {minor}")
        self.write("dpcheck/_engines/shared/lib/cmake/dpcheck/dpcheckConfig.cmake", "@DPCHECK_TORCH_VERSION@")

    def builds(self):
        return (self.folder / "builds").read_text().count("built")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "site packages")


@pytest.mark.parametrize("call", ["", "--help", "--version", "explain hang", "run a.py -h", "exec --help", "typo"])
def test_calls_without_workers_build_nothing(site, call):
    result = site.run(*call.split())
    assert (result.stdout, result.stderr, site.builds()) == (f"dpcheck {call}\n", "", 0)


def test_every_command_but_explain_gets_the_engine(site, command):
    listing = subprocess.check_output([command, "--help"], text=True).partition("ubcommands:")[2]
    names = set(re.findall(r"^  (\w+) ", listing, re.M)) - {"explain", "dpcheck"}
    assert "watch" in names
    assert [name for name in names if FIRST not in site.run(name, "train.py").stdout] == []


def test_a_scripts_own_help_option_needs_the_engine(site):
    assert site.run("exec", "train.py", "--help").stdout.endswith(FIRST)


def test_the_first_run_builds_and_says_so(site):
    first, second = site.run("run", "a.py"), site.run("run", "a.py")
    assert first.stdout == second.stdout == f"dpcheck run a.py\n{sys.executable}\n{FIRST}"
    assert "building the engine, since this dpcheck was installed from source" in first.stderr
    assert (second.stderr, site.builds()) == ("", 1)


def test_a_new_torch_or_new_sources_replace_the_engine(site):
    site.run("run")
    site.write("torch/version.py", SECOND)
    assert site.run("run").stdout.endswith(SECOND)
    site.write("dpcheck/_sources/new.cpp", "")
    site.run("run")
    assert site.builds() == 3
    assert len(list(site.folder.glob("a cache/engines/*/*/lib"))) == 1


def test_ranks_share_one_build(site):
    ranks = [site.start("run", OMPI_COMM_WORLD_SIZE="3") for _ in range(3)]
    assert {rank.communicate()[0] for rank in ranks} == {f"dpcheck run\n{sys.executable}\n{FIRST}"}
    assert site.builds() == 1


def test_a_failed_build_is_status_3_every_time(site):
    site.write("dpcheck/_sources/CMakeLists.txt", ENGINE + 'message(FATAL_ERROR "no such header")')
    for _ in range(2):
        result = site.run("run")
        assert (result.returncode, result.stdout) == (3, "")
        assert "no such header" in result.stderr


def test_a_missing_compiler_gives_the_line_to_run(site):
    result = site.run("run", PATH=site.folder)
    assert result.returncode == 3
    assert result.stderr.endswith("sudo apt-get install -y g++\n")


def test_the_engine_for_this_torch_is_used_with_no_compiler(site):
    for minor in ("2.11", "2.12"):
        site.add_engine(minor)
    tools = site.folder / "tools"
    tools.mkdir()
    (tools / "cat").symlink_to(shutil.which("cat"))
    result = site.run("run", PATH=tools)
    assert (result.stdout.splitlines()[-1], result.stderr) == ("ready for 2.11", "")
    site.write("torch/version.py", SECOND)
    assert site.run("run", PATH=tools).stdout.endswith("ready for 2.12")
    [engine] = site.folder.glob("a cache/engines/*/*/lib/dpcheck")
    assert (engine / "versions.txt").read_text().split()[1] == "2.12.1"
    assert (engine / "../cmake/dpcheck/dpcheckConfig.cmake").read_text() == "2.12.1"
    assert (engine / "libtorch/libtorch_cpu.so").exists()


@pytest.mark.parametrize(
    ("version", "why"),
    [
        ("2.11.0.dev20260101+cu130", "is not one of PyTorch's CPU or CUDA releases"),
        ("2.11.0+rocm7.1", "is not one of PyTorch's CPU or CUDA releases"),
        ("2.13.0", "has engines for torch 2.9, 2.10, 2.11, and not for 2.13.0"),
        ("2.10.0", "this wheel is not for"),
        ("2.11.0", "conda's build"),
    ],
)
def test_where_no_engine_fits_it_compiles_and_says_why(site, version, why):
    for minor, abi in (("2.9", None), ("2.10", "another"), ("2.11", None)):
        site.add_engine(minor, abi)
    site.write("torch/version.py", f"__version__ = '{version}'")
    if "conda" in why:
        (site.folder / "torch/lib/libtorch_cpu.so").unlink()
        (site.folder / "torch/lib/libtorch_cpu.so").symlink_to(site.write("lib/libtorch_cpu.so", ""))
    result = site.run("run")
    assert why in result.stderr
    assert (result.returncode, site.builds()) == (0, 1)


def test_an_old_torch_is_refused_before_anything_is_built(site):
    site.write("torch/version.py", "__version__ = '2.8.0'")
    result = site.run("run")
    assert (result.returncode, site.builds()) == (3, 0)
    assert "has torch 2.8.0, and dpcheck needs 2.9 or newer" in result.stderr


def test_a_missing_torch_is_named(site):
    (site.folder / "torch/version.py").unlink()
    result = site.run("run")
    assert result.returncode == 3
    assert "has no torch" in result.stderr


def test_a_named_command_and_engine_are_used_as_they_are(site):
    command = site.write("other", COMMAND)
    command.chmod(0o755)
    site.write("engine/version.py", "named engine")
    result = site.run("run", DPCHECK=command, DPCHECK_ENGINE=site.folder / "engine")
    assert (result.stdout, site.builds()) == (f"other run\n{sys.executable}\nnamed engine", 0)


def test_the_named_command_may_be_the_script_itself(site):
    script = site.write("script", f'#!/bin/sh\nmkdir once && exec "{sys.executable}" -S -m dpcheck "$@"')
    script.chmod(0o755)
    assert site.run("--version", DPCHECK=script).stdout == "dpcheck --version\n"
