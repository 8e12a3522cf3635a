"""Hosts made of namespaces. Nothing has a name outside them, so nothing outlives their first processes."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[3]
UNSHARE = ["unshare", "--net", "--uts", "--ipc", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
# The image's user has no privileges. This one has none either, yet can read a Python in root's home.
AS_USER = ["unshare", "--map-user=1000", "--map-group=1000"]
ADDRESSES = {"alpha": "192.0.2.1", "beta": "192.0.2.2"}
PASSWD = "root:*:0:0::/tmp:/bin/bash\ndpcheck:*:1000:1000::/tmp:/bin/bash\n"


def obstacle():
    """Why hosts cannot be made here, if they cannot."""
    if os.geteuid() != 0:
        return "needs root, to make network namespaces"
    if shutil.which("ip") is None:
        return "needs ip (iproute2)"
    probe = [*UNSHARE, "sh", "-c", f"ip link add name one type veth peer name two && {' '.join(AS_USER)} true"]
    done = subprocess.run(probe, capture_output=True, text=True)
    return f"needs namespaces and veth: {done.stderr.strip()}" if done.returncode else None


def wait_until(condition, seconds=120):
    """Whether it came true."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


class Host:
    """`project` is its working folder, which it sees as /run/project."""

    def __init__(self, name, folder, meeting):
        self.name, self.folder, self.project = name, folder, folder / "project"
        self.project.mkdir(parents=True)
        (folder / "log").touch()
        names = {"localhost": "127.0.0.1", **ADDRESSES}
        (folder / "hosts").write_text("".join(f"{address} {host}\n" for host, address in names.items()))
        (folder / "passwd").write_text(PASSWD)
        self._programs = Path(os.environ["DPCHECK"]).parent
        kept = [ROOT, self._programs, os.environ["DPCHECK_ENGINE"], sys.prefix, sys.base_prefix]
        line = [*UNSHARE, HERE / "become_host.sh", name, folder, meeting, *kept]
        self._holder = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._started = []
        assert self._holder.stdout.readline() == "ready\n"
        (self.pid,) = Path(f"/proc/{self._holder.pid}/task/{self._holder.pid}/children").read_text().split()

    def _line(self, command, variables):
        path = os.pathsep.join([str(self._programs), os.environ["PATH"]])
        settings = {"PATH": path, "HOME": "/tmp", "TMPDIR": "/tmp", "NO_COLOR": "1", **variables}
        enter = ["nsenter", "--target", self.pid, "--net", "--uts", "--ipc", "--mount", "--pid"]
        return [*enter, "env", "--chdir=/run/project", *(f"{k}={v}" for k, v in settings.items()), *map(str, command)]

    def run(self, *command, check=True, **variables):
        line = self._line(command, variables)
        done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
        assert not check or done.returncode == 0, done
        return done

    def start(self, *command, **variables):
        """What it prints goes to `log()`."""
        with (self.folder / "log").open("a") as log:
            line = self._line(command, variables)
            self._started.append(subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=log, stderr=log))
        return self._started[-1]

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def write(self, files):
        for name, text in files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text)

    def processes(self):
        """The command lines of all but the host's own."""
        lines = []
        for entry in Path(f"/proc/{self.pid}/root/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                lines.append((entry / "cmdline").read_text().replace("\0", " ").strip())
        return [line for line in lines if line and line != "cat" and "become_host.sh" not in line]

    def close(self):
        self._holder.communicate(timeout=60)
        for process in self._started:
            process.wait(timeout=60)


@contextlib.contextmanager
def two_hosts(folder):
    """alpha and beta, joined by one cable, eth0. They share only /run/meeting."""
    meeting = folder / "meeting"
    meeting.mkdir()
    with contextlib.ExitStack() as stack:
        hosts = [stack.enter_context(contextlib.closing(Host(name, folder / name, meeting))) for name in ADDRESSES]
        ends = [["name", "eth0", "netns", host.pid] for host in hosts]
        subprocess.run(
            ["unshare", "--net", "ip", "link", "add", *ends[0], "type", "veth", "peer", *ends[1]], check=True
        )
        for host in hosts:
            host.run("ip", "address", "add", f"{ADDRESSES[host.name]}/24", "dev", "eth0")
            host.run("ip", "link", "set", "eth0", "up")
        yield hosts
