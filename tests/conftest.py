"""Fixtures that run the real command. ctest sets DPCHECK and DPCHECK_ENGINE; without them, build/ is used."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = str(ROOT / "src/python")

# So that plain `pytest tests/FOLDER` works too, here and in child processes.
os.environ.setdefault("DPCHECK", str(ROOT / "build/bin/dpcheck"))
os.environ.setdefault("DPCHECK_ENGINE", str(ROOT / "build/lib/dpcheck"))
os.environ.pop("GITHUB_ACTIONS", None)  # or the faulty models of these tests would annotate a pull request
if PACKAGE not in sys.path:
    sys.path.insert(0, PACKAGE)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [PACKAGE, os.environ.get("PYTHONPATH")]))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "real_gpu" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)


def marked_line(script, mark):
    """The number of the line that ends with the comment `# mark`."""
    lines = script.read_text(encoding="utf-8").splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"# {mark}"))


@dataclasses.dataclass(repr=False)
class Report:
    """What one call of the command left behind. `report[name]` is a scenario's entry in the JSON."""

    status: int
    stdout: str
    stderr: str
    json: dict | None
    folder: Path  # where it ran

    @property
    def scenarios(self):
        assert self.json is not None, f"no report was written: {self}"
        return {scenario["name"]: scenario for scenario in self.json["scenarios"]}

    def __getitem__(self, name):
        return self.scenarios[name]

    def codes(self, name):
        return [finding["code"] for finding in self[name]["findings"]]

    def statuses(self, name):
        """By strategy, the status of its last run."""
        return {run["strategy"]: run["status"] for run in self[name]["runs"]}

    def __repr__(self):
        return f"exit status {self.status}\n{self.stdout}{self.stderr}"


@pytest.fixture(scope="session")
def command():
    return os.environ["DPCHECK"]


@pytest.fixture(scope="session")
def engine():
    return os.environ["DPCHECK_ENGINE"]


@pytest.fixture(scope="session")
def scenarios():
    return ROOT / "scenarios"


@pytest.fixture(scope="session")
def write_files(tmp_path_factory):
    """`write_files({"name.py": text})` returns a new folder that holds them, dedented."""

    def write(files):
        folder = tmp_path_factory.mktemp("scenarios")
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return folder

    return write


@pytest.fixture(scope="session")
def run_dpcheck(command, tmp_path_factory):
    """`run_dpcheck("run", path, ...)` adds --json, and returns a Report."""

    def run(*arguments, cwd=None, env=None, launcher=(), program=command):
        scratch = tmp_path_factory.mktemp("run")
        report = scratch / "report.json"
        line = [*launcher, program, *map(str, arguments), "--json", report]
        environment = {**os.environ, "NO_COLOR": "1", **(env or {})}
        done = subprocess.run(line, cwd=cwd or scratch, env=environment, capture_output=True, text=True, timeout=900)
        written = json.loads(report.read_text(encoding="utf-8")) if report.exists() else None
        return Report(done.returncode, done.stdout, done.stderr, written, cwd or scratch)

    return run


@pytest.fixture(scope="session")
def check_files(write_files, run_dpcheck):
    """`check_files({"name.py": text}, *options)` checks them all in one call, on virtual GPUs.

    Starting Python workers takes seconds, so tests share one call through a module's fixture.
    """

    def check(files, *options, gpus=2, **how):
        return run_dpcheck("run", ".", "--devices", "virtual", "--gpus", gpus, *options, cwd=write_files(files), **how)

    return check


@pytest.fixture(scope="session")
def mpirun():
    """`mpirun(2)` is a launcher of two ranks on loopback."""
    if shutil.which("mpirun") is None:
        pytest.skip("needs mpirun")
    loopback = ["--mca", "btl", "self,tcp"]
    for interfaces in ("btl_tcp_if_include", "oob_tcp_if_include"):
        loopback += ["--mca", interfaces, "lo"]
    return lambda ranks: ["mpirun", "--allow-run-as-root", "--oversubscribe", *loopback, "-n", str(ranks)]


@pytest.fixture(scope="session")
def real_gpu():
    if not any(os.path.exists(driver) for driver in ("/dev/nvidiactl", "/dev/dxg")):
        pytest.skip("needs a GPU")
    import torch

    if not torch.cuda.is_available():
        pytest.skip("needs a GPU that this torch can use")
