"""What clang-tidy is given to read, in a repository of a few files."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CI = Path(__file__).resolve().parents[2] / ".ci"
FILES = {
    ".clang-tidy": "Checks: bugprone-*\n",
    ".ci/requirements.txt": "clang-tidy==1\nruff==1\n",
    "src/a.cpp": '#include "shared.h"\n',
    "src/b.cpp": '#include "shared.h"\n#include "own.h"\n',
    "src/c.cpp": "",
    "src/own.h": "",
    "src/shared.h": "",
}
EVERYTHING = {*FILES, ".ci/changed", ".ci/tidy.py"}


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.write(FILES)
        for script in ("changed", "tidy.py"):
            shutil.copy(CI / script, folder / ".ci")
        self.run("git", "init")
        self.first = self.commit({})

    def run(self, *line, **variables):
        environment = {"PATH": os.environ["PATH"], **variables}
        return subprocess.run(line, cwd=self.folder, env=environment, stdout=subprocess.PIPE, text=True, check=True)

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text)

    def commit(self, files):
        self.write(files)
        self.run("git", "add", ".")
        self.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "change")
        return self.run("git", "rev-parse", "HEAD").stdout.strip()

    def changed(self, base=""):
        return set(self.run(".ci/changed", DPCHECK_CI_BASE=base).stdout.splitlines())


@pytest.fixture
def repository(tmp_path):
    if shutil.which("git") is None:
        pytest.skip("needs git")
    return Repository(tmp_path)


def test_the_base_is_the_named_commit_or_the_fork_from_main_or_the_parent(repository):
    second = repository.commit({"src/a.cpp": "second"})
    repository.commit({"src/b.cpp": "third"})
    repository.commit({"src/c.cpp": "fourth"})
    assert repository.changed() == {"src/c.cpp"}
    repository.run("git", "update-ref", "refs/remotes/origin/main", second)
    assert repository.changed() == {"src/b.cpp", "src/c.cpp"}
    assert repository.changed(repository.first) == {"src/a.cpp", "src/b.cpp", "src/c.cpp"}
    repository.run("git", "update-ref", "refs/remotes/origin/main", "HEAD")
    assert repository.changed() == {"src/c.cpp"}


def test_uncommitted_new_and_moved_files_count_and_removed_ones_do_not(repository):
    repository.write({"src/a.cpp": "edited", "src/né w.cpp": ""})
    repository.run("git", "mv", "src/b.cpp", "src/moved.cpp")
    (repository.folder / "src/c.cpp").unlink()
    assert repository.changed("HEAD") == {"src/a.cpp", "src/né w.cpp", "src/moved.cpp"}


def test_without_a_base_everything_is_read(repository):
    assert repository.changed() == EVERYTHING
    repository.commit({"src/a.cpp": "second"})
    assert repository.changed("0" * 40) == EVERYTHING  # what GitHub names for a branch's first push


@pytest.mark.parametrize(
    ("files", "read"),
    [
        ({".clang-tidy": "Checks: misc-*\n"}, EVERYTHING),
        ({".ci/requirements.txt": "clang-tidy==2\nruff==1\n"}, EVERYTHING),
        ({".ci/requirements.txt": "clang-tidy==1\nruff==2\n"}, {".ci/requirements.txt"}),
    ],
)
def test_everything_is_read_when_clang_tidy_itself_changes(repository, files, read):
    repository.commit(files)
    assert repository.changed() == read


@pytest.mark.parametrize(
    ("files", "units"),
    [("a.cpp c.cpp", "a.cpp c.cpp"), ("own.h", "b.cpp"), ("shared.h", "a.cpp"), ("shared.h b.cpp", "b.cpp")],
)
def test_each_file_is_read_in_one_unit_that_holds_it(repository, files, units):
    commands = [{"file": str(source), "command": f"c++ {source}"} for source in repository.folder.glob("src/*.cpp")]
    repository.write({"build/compile_commands.json": json.dumps(commands)})
    done = repository.run(sys.executable, ".ci/tidy.py", "echo", "build", "1", *(f"src/{one}" for one in files.split()))
    assert sorted(Path(line.split()[-1]).name for line in done.stdout.splitlines()) == units.split()
