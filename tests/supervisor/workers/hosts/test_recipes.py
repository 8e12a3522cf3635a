"""The compose files and workflows, as their own tools read them."""

import json
import os
import shutil
import subprocess

import pytest
from namespaces import ROOT


@pytest.fixture(scope="module")
def services():
    for tool in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(tool[0]) and subprocess.run([*tool, "version"], capture_output=True).returncode == 0:
            break
    else:
        pytest.skip("needs docker compose")

    def read(*files, **variables):
        line = [*tool, *(f"--file={file}" for file in files), "config", "--format", "json"]
        environment = {"PATH": os.environ["PATH"], "HOME": os.path.expanduser("~"), **variables}
        done = subprocess.run(line, cwd=ROOT / "docker", env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        both = json.loads(done.stdout)["services"]
        return both["head"], both["worker"]

    return read


def test_the_default_cluster_asks_for_no_gpu_and_publishes_no_port(services):
    head, worker = services("compose.yaml")
    assert head["command"] == ["head.sh", "run", "scenarios", "--devices", "virtual"]
    assert "nvidia" not in json.dumps([head.get("deploy"), worker["deploy"]])
    assert not {"ports", "network_mode", "privileged"} & {*head, *worker}


def test_the_override_gives_real_gpus_to_as_many_workers_as_the_head_waits_for(services):
    head, worker = services("compose.yaml", "compose.gpu.yaml", WORKERS="3", CHECK="run 'my models' -x")
    assert head["command"] == ["head.sh", "run", "my models", "-x", "--devices", "real"]
    assert (head["environment"]["WORKERS"], worker["deploy"]["replicas"]) == ("3", 3)
    for service in (head, worker):
        assert service["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
        assert "ports" not in service


def test_the_workflows_pass_actionlint():
    if shutil.which("actionlint") is None:
        pytest.skip("needs actionlint")
    files = [*(ROOT / ".github/workflows").iterdir(), ROOT / "docs/examples/ci/github.yml"]
    line = ["actionlint", "-config-file", ROOT / ".github/actionlint.yaml", *files]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
