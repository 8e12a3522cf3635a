"""Runs `dpcheck exec` on a copy of some scripts. Its options come before the script, so `run_dpcheck` cannot."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path


@dataclasses.dataclass(repr=False)
class Execution:
    status: int
    stdout: str
    stderr: str
    results: list  # the JSON's scenarios
    folder: Path  # where it ran

    @property
    def verdicts(self):
        return {result["verdict"] for result in self.results}

    @property
    def findings(self):
        return [finding for result in self.results for finding in result["findings"]]

    @property
    def text(self):
        return self.stdout + self.stderr

    def said(self, label):
        """What follows `label: ` in each line that the script began so."""
        return [line.split(": ", 1)[1] for line in self.stdout.splitlines() if line.startswith(f"{label}: ")]

    def assert_passed(self):
        assert (self.status, self.verdicts, self.findings) == (0, {"consistent"}, []), self

    def assert_found(self, code):
        """Returns the first finding."""
        assert (self.status, [finding["code"] for finding in self.findings[:1]]) == (1, [code]), self
        assert code in self.text
        return self.findings[0]

    def blamed(self, finding):
        """The name of a finding's file, and the text of its line."""
        file = self.folder / finding["file"]
        return file.name, file.read_text().splitlines()[finding["line"] - 1]

    def __repr__(self):
        return f"exit status {self.status}\n{self.text}"


def executor(command, tmp_path_factory, scripts=None):
    """`execute(*options, script, *arguments)`. `files` are put in the folder first."""

    def execute(*arguments, stdin="", files=None, devices="virtual", launcher=()):
        scratch = tmp_path_factory.mktemp("exec")
        folder, report = scratch / "work", scratch / "report.json"
        shutil.copytree(scripts, folder) if scripts else folder.mkdir()
        for name, content in (files or {}).items():
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        reports = [] if "--no-check" in arguments else ["--json", report, "--out", "out"]
        line = [*launcher, command, "exec", "--devices", devices, *reports, *map(str, arguments)]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        # No bytecode, which could outlive a quick edit of a script.
        env = {**os.environ, "NO_COLOR": "1", "PATH": path, "GLOO_SOCKET_IFNAME": "lo", "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(line, cwd=folder, env=env, input=stdin, capture_output=True, text=True, timeout=600)
        results = json.loads(report.read_text(encoding="utf-8"))["scenarios"] if report.exists() else []
        return Execution(done.returncode, done.stdout, done.stderr, results, folder)

    return execute
