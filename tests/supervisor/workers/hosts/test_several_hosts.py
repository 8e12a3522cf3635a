"""The containers' own scripts on two hosts made of namespaces: mpirun over ssh, and no shared disk."""

import importlib.metadata
import json
import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from namespaces import AS_USER, ROOT, wait_until
from reports import outcomes
from samples import HEALTHY, LINEAR, MIXED, SCRIPT

VIRTUAL = ("--devices", "virtual")


class Cluster:
    """alpha is the head, and beta its worker."""

    def __init__(self, hosts):
        self.alpha, self.beta = self.hosts = hosts
        self.reports = self.alpha.project / "dpcheck-out"

    def write(self, files):
        for host in self.hosts:
            host.write(files)

    def start(self, *arguments, **workers_variables):
        common = {"MEETING_FOLDER": "/run/meeting"}
        self.worker = self.beta.start(*AS_USER, ROOT / "docker/worker.sh", **common, **workers_variables)
        self.head = self.alpha.start(*AS_USER, ROOT / "docker/head.sh", *arguments, **common)

    def finish(self):
        """The head's status, once the worker has followed it and nothing is left on either host."""
        status = self.head.wait(timeout=240)
        assert self.worker.wait(timeout=30) == 0
        assert wait_until(lambda: not any(host.processes() for host in self.hosts), 30)
        return status

    def run(self, *arguments, **workers_variables):
        self.start(*arguments, **workers_variables)
        return self.finish()

    def report(self):
        return json.loads((self.reports / "report.json").read_text())


@pytest.fixture
def cluster(hosts, command):
    if not (shutil.which("mpirun") and shutil.which("ssh") and os.path.exists("/usr/sbin/sshd")):
        pytest.skip("needs mpirun, ssh and sshd")
    yield Cluster(hosts)
    for host in hosts:  # pytest shows this if the test has failed
        print(f"== {host.name}, still with {host.processes()}\n{host.log()}")


def test_two_hosts_give_the_verdicts_of_one_and_leave_three_reports(cluster, alone):
    cluster.write(MIXED)
    assert cluster.run("run", ".", *VIRTUAL) == 1
    assert outcomes(cluster.report()) == alone
    assert cluster.report()["environment"]["world"] == 2
    assert ("ddp", 2, "ok") in alone["healthy"][2]
    assert ElementTree.parse(cluster.reports / "report.xml").findall(".//failure")
    assert "shard-padded-length" in (cluster.reports / "report.html").read_text()
    assert not (cluster.beta.project / "dpcheck-out").exists()


def test_a_host_whose_scenario_differs_or_is_missing_is_named(cluster):
    cluster.alpha.write({"differs.py": LINEAR, "missing.py": LINEAR})
    cluster.beta.write({"differs.py": LINEAR + "def step(model, batch, device):\n    return model(batch).mean()\n"})
    assert cluster.run("run", ".", *VIRTUAL) == 3
    scenarios = {one["name"]: one for one in cluster.report()["scenarios"]}
    for name in ("differs", "missing"):
        assert (scenarios[name]["verdict"], scenarios[name]["findings"]) == ("inconclusive", [])
        assert "beta" in json.dumps(scenarios[name])


@pytest.mark.corpus
def test_a_host_with_another_torch_is_named(cluster, engine):
    # A second torch is gigabytes, so beta gets an engine that says it was built for one.
    version = re.match(r"\d+\.\d+\.\d+", importlib.metadata.version("torch"))[0]
    other = "9" + version[1:]
    for library in Path(engine).glob("libdpcheck*.so"):
        (cluster.beta.project / library.name).write_bytes(library.read_bytes())
    (cluster.beta.project / "versions.txt").write_text(f"3.0 {other}\n")
    cluster.write({"healthy.yaml": HEALTHY})
    assert cluster.run("run", "healthy.yaml", *VIRTUAL, LD_LIBRARY_PATH="/run/project") == 3
    assert f"host beta has torch {other}" in cluster.alpha.log()


@pytest.mark.corpus
def test_doctor_examines_both_hosts(cluster):
    assert cluster.run("doctor", *VIRTUAL, "--gpus", 1) == 0
    examined = {check.get("host") for check in cluster.report()["checks"] if check["status"] == "ok"}
    assert examined >= {"alpha", "beta"}


@pytest.mark.corpus
def test_a_cut_link_ends_the_run_with_what_was_done(cluster):
    waits = LINEAR + (
        "import pathlib, socket, time\n"
        "def step(model, batch, device):\n"
        "    if socket.gethostname() == 'beta':\n"
        "        pathlib.Path('arrived').touch()\n"
        "        time.sleep(600)\n"
        "    return model(batch).mean()\n"
    )
    cluster.write({"done.yaml": HEALTHY, "waits.py": waits})
    cluster.start("run", ".", *VIRTUAL, "-j", 1)
    arrived = cluster.beta.project / "arrived"
    wait_until(lambda: arrived.exists() or cluster.head.poll() is not None)
    assert arrived.exists()
    cluster.beta.run("ip", "link", "set", "eth0", "down")
    assert cluster.finish() == 3
    found = outcomes(cluster.report())
    assert (found["done"][0], found["waits"][:2]) == ("consistent", ("inconclusive", []))
    assert "host beta" in cluster.alpha.log()


def test_a_scripts_ranks_run_on_their_own_hosts_and_change_no_file(cluster):
    cluster.write({"train.py": SCRIPT.replace("mean()", "sum()"), "kept.txt": "mine"})
    assert cluster.run("exec", "train.py", *VIRTUAL) == 1
    (finding,) = cluster.report()["scenarios"][0]["findings"]
    assert (finding["code"], finding["confirmed"]) == ("loss-weighting", True)
    assert "rank 1 is on beta" in cluster.alpha.log()
    assert [(host.project / "kept.txt").read_text() for host in cluster.hosts] == ["mine", "mine"]


@pytest.mark.corpus
def test_ranks_on_two_hosts_that_part_are_found(cluster):
    cluster.write({"train.py": SCRIPT + "if rank == 1:\n    dist.barrier()\n"})
    assert cluster.run("exec", "train.py", *VIRTUAL) == 1
    assert cluster.report()["scenarios"][0]["findings"][0]["code"] == "collective-mismatch"


@pytest.mark.corpus
def test_a_node_that_is_lost_under_a_script_is_named(cluster):
    cluster.write({"train.py": SCRIPT + "import time\ntime.sleep(600)\n"})
    cluster.start("exec", "train.py", *VIRTUAL)
    assert wait_until(lambda: "rank 1 is on beta" in cluster.alpha.log())
    cluster.beta.run("ip", "link", "set", "eth0", "down")
    assert (cluster.finish(), "host beta" in cluster.alpha.log()) == (3, True)


def test_a_worker_that_never_starts_is_no_finding_and_no_old_report_stays(cluster):
    cluster.alpha.write({"dpcheck-out/report.json": '{"exit_status": 0}'})
    line = [*AS_USER, ROOT / "docker/head.sh", "run", "."]
    done = cluster.alpha.run(*line, check=False, MEETING_FOLDER="/run/meeting", START_TIMEOUT=0)
    assert (done.returncode, "worker 1 of 1 did not start" in done.stderr) == (3, True), done
    assert not (cluster.reports / "report.json").exists()


def test_a_wrong_call_is_status_2_on_the_head(cluster):
    assert cluster.run("run", "gone.yaml") == 2
