"""A script reaches its own processes, and downloads. Nothing else that it sends arrives."""

import importlib.util
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from servers import was_reached, web_server

CLIENTS = ["http.client", "urllib", "requests", "httpx", "httpx:async", "httpx2", "httpx2:async", "aiohttp"]
# The C library's own calls, as a compiled library makes them. Each takes a socket `s` and an `address`.
SENDS = {
    "tcp": (socket.SOCK_STREAM, "s.connect(address); s.send(b'x')"),
    "tcp fast open": (socket.SOCK_STREAM, "s.sendto(b'x', socket.MSG_FASTOPEN, address)"),
    "sendto": (socket.SOCK_DGRAM, "s.sendto(b'x', address)"),
    "sendmsg": (socket.SOCK_DGRAM, "s.sendmsg([b'x'], [], 0, address)"),
    "connected": (socket.SOCK_DGRAM, "s.connect(address); os.write(s.fileno(), b'x')"),
}
PLACES = ["127.0.0.1", "::1", "file", "abstract"]


@pytest.fixture
def server(project):
    project.env = {name: value for name, value in project.env.items() if not name.lower().endswith("_proxy")}
    with web_server() as running:
        yield running


def refused(project):
    return sorted((one["what"], one["server"]) for one in project.report["network_refused"])


def listen(project, place, kind):
    """A socket, and its name for --allow-network."""
    family = {"127.0.0.1": socket.AF_INET, "::1": socket.AF_INET6}.get(place, socket.AF_UNIX)
    path = str(project.root / "s")
    try:
        listener = socket.socket(family, kind)
        listener.bind({"file": path, "abstract": "\0" + path}.get(place, (place, 0)))
    except OSError:
        pytest.skip(f"needs a socket at {place}")
    if kind == socket.SOCK_STREAM:
        listener.listen()
    if family == socket.AF_UNIX:
        return listener, path if place == "file" else "@" + path
    return listener, f"{'[::1]' if place == '::1' else place}:{listener.getsockname()[1]}"


@pytest.mark.parametrize(("place", "way"), [(p, w) for p in PLACES for w in SENDS if w != "tcp fast open" or "1" in p])
def test_another_programs_socket_is_reached_only_if_allowed(project, place, way):
    kind, send = SENDS[way]
    listener, name = listen(project, place, kind)
    program = (
        f"import os, socket; s = socket.socket({listener.family:d}, {kind:d}); address = {listener.getsockname()!r}; "
    )
    with listener:
        assert project.run(sys.executable, "-S", "-c", program + send) == 3
        assert not was_reached(listener)
        assert [server for _, server in refused(project)] == [name]
        assert f"--allow-network {name} " in project.text.replace("'", "")
        project.run("--allow-network", name, sys.executable, "-S", "-c", program + send)
        assert (was_reached(listener), refused(project)) == (True, [])


def test_the_jobs_own_processes_reach_each_other(anywhere):
    anywhere.add({"talk.py": """
import os, socket
for family, address in (socket.AF_INET, ("", 0)), (socket.AF_UNIX, "s"), (socket.AF_UNIX, f"\\0{os.getcwd()}"):
    for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
        with socket.socket(family, kind) as server, socket.socket(family, kind) as client:
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            if os.fork() == 0:
                client.connect(server.getsockname())
                os._exit(client.send(b"met"))
            print((server.accept()[0] if kind == socket.SOCK_STREAM else server).recv(9).decode(), end=" ")
            if address == "s":
                os.unlink(address)
print(socket.getaddrinfo("localhost", 80, socket.AF_INET)[0][4][0])
"""})  # fmt: skip
    anywhere.run("talk.py")
    assert (anywhere.text.splitlines()[0], refused(anywhere)) == ("met " * 6 + "127.0.0.1", []), anywhere


def test_a_socket_that_only_asks_for_its_address_is_not_listed(project):
    listener, _ = listen(project, "127.0.0.1", socket.SOCK_DGRAM)
    program = f"import socket; s = socket.socket(2, 2); s.connect({listener.getsockname()}); print(s.getsockname()[0])"
    with listener:
        project.run(sys.executable, "-c", program)
    assert (project.text.splitlines()[0], refused(project)) == ("127.0.0.1", [])


def run_client(project, client, *words, options=()):
    if importlib.util.find_spec(client.partition(":")[0]) is None:
        pytest.skip(f"needs {client}")
    project.run(*options, Path(__file__).with_name("clients.py"), client, *words)
    return [line for line in project.text.splitlines() if line.startswith(("sent: ", "refused: "))]


@pytest.mark.parametrize("through_proxy", [False, True])
@pytest.mark.parametrize("client", CLIENTS)
def test_downloads_pass_and_an_upload_on_their_connection_does_not(project, server, client, through_proxy):
    target = "hub.invalid:80" if through_proxy else server.address
    words = [f"http://{target}", *[f"http://{server.address}"] * through_proxy]
    said = run_client(project, client, *words)
    assert said == ["sent: GET", "sent: HEAD", "refused: PUT", "refused: POST", "sent: GET"], project
    assert {request.split()[0] for request in server.requests} == {"GET", "HEAD"}
    assert refused(project) == [("POST", target), ("PUT", target)]
    said = run_client(project, client, *words, options=["--allow-network", target])
    assert said == [f"sent: {method}" for method in ("GET", "HEAD", "PUT", "POST", "GET")], project


def test_a_script_may_post_to_its_own_server(project):
    project.add({"own.py": f"""
import sys, urllib.request
sys.path.append({str(Path(__file__).parent)!r})
from servers import web_server
with web_server() as server:
    urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open(f"http://{{server.address}}/a", b"x")
print(server.requests)
"""})  # fmt: skip
    project.run("own.py")
    assert (project.text.splitlines()[0], refused(project)) == ("['POST /a']", []), project


@pytest.mark.parametrize(
    ("words", "status", "codes"),
    [
        ("each", 3, None),
        ("after", 0, []),
        ("survives fault", 1, ["fails-on-cpu"]),
        pytest.param("survives", 0, [], marks=pytest.mark.corpus),
        pytest.param("child", 0, [], marks=pytest.mark.corpus),
        pytest.param("handler", 3, None, marks=pytest.mark.corpus),
        pytest.param("exits", 3, None, marks=pytest.mark.corpus),
    ],
)
def test_a_refusal_is_never_a_finding_and_hides_none(project, server, words, status, codes):
    project.add_trap("uploads")
    assert project.run("--nproc=2", "train.py", f"http://{server.address}", *words.split()) == status, project
    found = [[finding["code"] for finding in one["findings"]] for one in project.report["scenarios"]]
    assert (found, server.requests) == ([] if codes is None else [codes], [])
    assert project.text.count(f"--allow-network {server.address} would permit it") == 1
    assert ("a refusal ended the script after its training" in project.text) == (words in ("after", "child"))


def test_a_script_that_waits_for_its_server_is_stopped(project, server):
    wait = f"until echo >/dev/tcp/{server.address.replace(':', '/')}; do sleep 0.5; done 2>/dev/null"
    assert project.run("--timeout=2", "bash", "-c", wait) == 3
    assert f"--allow-network {server.address}" in project.report["error"]


@pytest.mark.parametrize("server", ["", "http://host", "host:0", "host:99999", "a b"])
def test_a_server_that_is_spelled_wrongly_is_named(project, server):
    assert project.run("--allow-network", server, "true") == 2
    assert "it takes HOST, HOST:PORT" in project.text


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("srun -N1 -n2 python train.py --lr 1", "srun -N1 -n2 dpcheck exec python train.py --lr 1"),
        ("ssh node 'cd work && python train.py'", "put `dpcheck exec` before the training command"),
        ("sbatch job.sh", "put `dpcheck exec` before the training command"),
        ("ssh node 'python train.py'", "ssh node 'dpcheck exec python train.py'"),
        ("ray job submit -- python train.py", "ray job submit -- dpcheck exec python train.py"),
        ("docker run image torchrun train.py", "docker run image dpcheck exec torchrun train.py"),
    ],
)
def test_a_daemons_client_is_not_started(project, line, advice):
    client = project.home / line.split()[0]
    client.write_text("#!/bin/sh\necho handed over\n")
    client.chmod(0o755)
    project.env["PATH"] = f"{project.home}:{project.env['PATH']}"
    assert project.run("--allow-network=*", "sh", "-c", line) == 3
    assert (advice in project.report["error"], "handed over" in project.text) == (True, False), project


def test_a_script_signals_only_its_own_processes(project):
    with subprocess.Popen(["sleep", "600"]) as job:
        project.run("sh", "-c", f"sleep 600 & kill $!; wait; kill {job.pid} 2>/dev/null || echo refused; kill 0")
        lives = job.poll() is None
        job.kill()
    assert (lives, project.text.splitlines()[0]) == (True, "refused"), project
    assert refused(project) == [("a signal to another program", None)]


def test_the_fence_works_in_gvisor(project):
    sandbox = ["runsc", "--network=none", "--ignore-cgroups", "do", "--force-overlay=false", "--cwd", project.root]
    # runsc itself cannot start with so long a TMPDIR.
    project.launcher = ["env", "-u", "TMPDIR", *sandbox, "env", "-C", project.folder, f"TMPDIR={project.env['TMPDIR']}"]
    if not shutil.which("runsc") or subprocess.run([*sandbox, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs runsc")
    project.add({"a": "mine"})
    project.run("bash", "-c", "echo new >a; cat a")
    assert (project.text[:4], (project.folder / "a").read_text()) == ("new\n", "mine"), project


TRACKERS = {
    "wandb": "run = wandb.init(project='p', mode='online'); run.log({'loss': 1}); run.finish()",
    "mlflow": "mlflow.set_tracking_uri(URL); mlflow.set_experiment('e'); mlflow.log_metric('loss', 1)",
    "comet_ml": "[(one.log_metric('loss', 1), one.end()) for one in (comet_ml.Experiment('key'), comet_ml.start())]",
}


@pytest.mark.parametrize("tracker", TRACKERS)
def test_a_tracker_logs_to_files(project, server, tracker):
    if importlib.util.find_spec(tracker) is None:
        pytest.skip(f"needs {tracker}")
    url = f"http://{server.address}"
    project.env.update(WANDB_BASE_URL=url, COMET_URL_OVERRIDE=url, COMET_AUTO_LOG_CLOUD_DETAILS="0")
    project.run(sys.executable, "-c", f"import {tracker}; URL = {url!r}; {TRACKERS[tracker]}; print('logged')")
    assert ("logged" in project.text.splitlines(), server.requests, bool(project.written)) == (True, [], True), project
