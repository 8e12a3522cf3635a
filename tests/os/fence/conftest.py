"""A folder of a user's, with `dpcheck exec` in it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

TRAPS = Path(__file__).parent / "traps"
# As in a container: no user namespaces, and no capability.
CONTAINER = [
    *("unshare", "--user", "--map-root-user", "sh", "-c"),
    'echo 0 >/proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all --inh-caps=-all "$@"',
    "sh",
]


class Project:
    def __init__(self, command, root, launcher):
        self.root, self.folder, self.home = root, root / "work", root / "home"
        self.launcher = launcher
        self._start = [command, "exec", "--devices", "virtual", "--json", root / "report.json"]
        for folder in (self.folder, self.home, root / "tmp"):
            folder.mkdir()
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.env = {**os.environ, "PATH": path, "HOME": str(self.home), "TMPDIR": str(root / "tmp")}
        self.env.update(GLOO_SOCKET_IFNAME="lo", PYTHONDONTWRITEBYTECODE="1", XDG_CACHE_HOME="")

    def add(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def add_trap(self, name):
        shutil.copytree(TRAPS / name, self.folder, dirs_exist_ok=True)

    def state(self):
        """Everything about every file, but for dpcheck's own."""
        return {
            str(path.relative_to(self.root)): (
                path.lstat().st_mode,
                os.readlink(path)
                if path.is_symlink()
                else path.is_file() and (path.read_bytes(), path.stat().st_mtime),
            )
            for path in self.root.rglob("*")
            if not {"dpcheck-out", "report.json"} & set(path.parts)
        }

    def start(self, *words, cwd="."):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(
            [*self.launcher, *self._start, *words], cwd=self.folder / cwd, env=self.env, text=True, **streams
        )

    def run(self, *words, cwd="."):
        """The exit status. It leaves `text`, `report`, and the relative paths `written` and `removed`."""
        with self.start(*words, cwd=cwd) as process:
            self.text = process.communicate(timeout=300)[0]
        self.report = json.loads((self.root / "report.json").read_text())
        self.written = {
            os.path.relpath(one["path"], self.folder): one["kept_at"] for one in self.report["files_written"]
        }
        self.removed = [os.path.relpath(path, self.folder) for path in self.report["files_removed"]]
        return process.returncode

    def __repr__(self):
        return getattr(self, "text", "")


@pytest.fixture
def project(command, tmp_path):
    return Project(command, tmp_path, [])


@pytest.fixture(params=["host", "container"])
def anywhere(request, command, tmp_path):
    launcher = CONTAINER if request.param == "container" else []
    if subprocess.run([*launcher, "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a user namespace, to forbid further ones in it")
    return Project(command, tmp_path, launcher)
