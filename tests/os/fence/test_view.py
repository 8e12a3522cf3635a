"""Inside the fence, programs see what they would without it, and nothing that existed changes."""

import fcntl
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FILES = {"a/a/a": "one", "a/a/b": "two", "a/b": "three", "b/c/a": "four", "c": "five"}
SHELL = """
set -e
echo new >c; echo more >>a/b; cat c a/b
cp -a a copy; mv b moved; ln -s moved/c link; cat link/a; ln moved/c/a hard; cat hard
sed -i s/one/won/ a/a/a; chmod 600 a/a/b; touch -d 2001-01-01 a/a/b; stat -c '%a %Y' a/a/b
tar cf all.tar a moved; rm -r a; tar xf all.tar; cat a/a/a
mkdir -p deep/er; cd deep/er; pwd -P | grep -o 'work.*'; cat ../../c; cd ../..
printf '#!/bin/sh\\necho ran\\n' >tool; chmod +x tool; ./tool
mkfifo pipe; echo through >pipe & cat pipe; rm pipe
mkdir many; for i in $(seq 3000); do : >many/a-rather-long-name-$i; done; ls many | wc -l; rm -r many
echo shown >/dev/stdout; echo lost >/dev/null; cat /proc/self/cwd/c
find . | sort
echo end
"""


def plainly(project, *words):
    copy = shutil.copytree(
        project.folder, project.root.parent / f"{project.root.name}-plain/work", ignore=lambda *_: ["dpcheck-out"]
    )
    return subprocess.run(words, cwd=copy, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("seed", range(4))
def test_random_calls_do_what_they_would(anywhere, seed):
    anywhere.add(FILES)
    words, before = [sys.executable, Path(__file__).with_name("random_calls.py"), str(seed)], anywhere.state()
    anywhere.run(*words)
    assert [line for line in anywhere.text.splitlines() if line.startswith("call:")] == plainly(
        anywhere, *words
    ).splitlines()
    assert anywhere.state() == before


def test_shell_tools_do_what_they_would(anywhere):
    anywhere.add(FILES)
    before = anywhere.state()
    anywhere.run("sh", "-c", SHELL)
    assert anywhere.text.startswith(plainly(anywhere, "sh", "-c", SHELL)), anywhere
    assert anywhere.state() == before
    assert Path(anywhere.written["a/b"]).read_text() == "threemore\n"
    assert anywhere.removed == ["a", "b"]


def test_no_other_name_of_a_file_reaches_it(anywhere):
    anywhere.add({"best.pt": "mine"})
    os.link(anywhere.folder / "best.pt", anywhere.folder / "hard")
    os.symlink(anywhere.folder / "best.pt", anywhere.home / "soft")
    before = anywhere.state()
    writes = (
        "exec 5<best.pt; for name in /proc/self/fd/5 /proc/self/root$PWD/best.pt hard ~/soft; do echo x >$name; done"
    )
    anywhere.run("sh", "-c", f"ln best.pt new; echo y >new; {writes}; cat best.pt")
    assert (anywhere.text[:2], anywhere.state()) == ("x\n", before), anywhere


def test_a_socket_in_a_new_folder_can_be_reached(anywhere):
    program = (
        "import socket, tempfile; path = tempfile.mkdtemp(dir='.') + '/s'; server = socket.create_server(path, "
        "family=socket.AF_UNIX); client = socket.socket(socket.AF_UNIX); client.connect(path); client.send(b'met'); "
        "print(server.accept()[0].recv(9))"
    )
    anywhere.run(sys.executable, "-c", program)
    assert (anywhere.text[:6], anywhere.written) == ("b'met'", {}), anywhere


def test_caches_gain_files_and_lose_none(anywhere):
    anywhere.add({"../home/.cache/hub/old": "mine", "../home/.cache/hub/gone": "mine"})
    anywhere.run("sh", "-c", "cd ~/.cache/hub; echo new >old; rm gone; mkdir m; echo weights >m/part; mv m/part m/all")
    hub = anywhere.home / ".cache/hub"
    files = {str(path.relative_to(hub)): path.read_text() for path in hub.rglob("*") if path.is_file()}
    assert files == {"old": "mine", "gone": "mine", "m/all": "weights\n"}
    assert anywhere.written["../home/.cache/hub/m/all"] is None


def test_allowed_paths_really_change_and_their_neighbours_do_not(anywhere):
    anywhere.add({"best.pt": "old", "other.pt": "old"})
    writes = "echo new >draft; mv draft best.pt; echo new >other.pt; mkdir -p runs/one; echo new >runs/one/log"
    anywhere.run("--allow-write", "best.pt", "--allow-write", "runs/one/", "sh", "-c", writes)
    texts = [(anywhere.folder / name).read_text() for name in ("best.pt", "other.pt", "runs/one/log")]
    assert (texts, list(anywhere.written)) == (["new\n", "old", "new\n"], ["other.pt"]), anywhere


def test_a_write_that_cannot_be_diverted_stops_the_script_and_names_the_flag(anywhere):
    with open(anywhere.folder / "huge", "wb") as file:
        file.truncate(9 << 30)
    assert anywhere.run("sh", "-c", "echo more >>huge; sleep 600") == 3
    assert f"--allow-write {anywhere.folder}/huge" in anywhere.report["error"]
    assert (anywhere.folder / "huge").stat().st_size == 9 << 30


def test_two_runs_at_once_and_a_later_one_do_not_meet(project):
    for name in "ab":
        os.mkfifo(project.folder / name)
    program = "echo $0 >best.pt; echo >$0 & cat $1 >/dev/null; wait; cat best.pt; find . -name best.pt"
    words = ["--allow-write=a", "--allow-write=b", "timeout", "60", "sh", "-c", program]
    with project.start(*words, "a", "b") as first, project.start(*words, "b", "a") as second:
        assert [one.communicate()[0].split()[:3] for one in (first, second)] == [
            [name, "./best.pt", "dpcheck:"] for name in "ab"
        ]
    kept = {path.read_text() for path in project.folder.glob("dpcheck-out/*-files*/best.pt")}
    assert kept == {"a\n", "b\n"}
    project.run("sh", "-c", "find . -name best.pt | wc -l")
    assert project.text.startswith("0\n")


def inode_flags(path):
    return subprocess.run(["lsattr", path], capture_output=True, text=True).stdout


def test_rare_calls_do_what_they_would(project):
    project.add_trap("rare_calls")
    project.add({name: f"{name} is mine" for name in [*"abcdefghij", "lock"]})
    os.setxattr(project.folder / "e", "user.tag", b"mine")
    before = project.state(), inode_flags(project.folder / "j"), os.listxattr(project.folder / "f")
    holding_lock = ["flock", "lock", sys.executable, "train.py"]
    wanted = plainly(project, *holding_lock)
    with open(project.folder / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        project.run("train.py")
    assert ("lock_held_outside: excluded" in wanted, project.text.startswith(wanted)) == (True, True), project
    assert (project.state(), inode_flags(project.folder / "j"), os.listxattr(project.folder / "f")) == before


def test_attributes_that_are_set_through_a_reading_descriptor_go_to_a_copy(project):
    project.add({"a": "mine"})
    before = project.state()
    changes = "os.fchmod(a, 0o600); os.utime(a, (1, 2)); os.setxattr(a, 'user.a', b'1'); os.fchown(a, -1, -1)"
    look = "print(oct(os.stat('a').st_mode), os.stat('a').st_mtime, os.listxattr('a'))"
    project.run(sys.executable, "-c", f"import os; a = os.open('a', os.O_RDONLY); {changes}; {look}")
    assert (project.text.splitlines()[0], project.state()) == ("0o100600 2.0 ['user.a']", before)


@pytest.mark.parametrize("call", ["flock", "lockf"])
def test_a_lock_waits_for_a_program_outside(project, call):
    project.add({"lock": ""})
    program = f"import fcntl; f = open('lock', 'w'); print('waits', flush=True); fcntl.{call}(f, fcntl.LOCK_EX)"
    with open(project.folder / "lock", "w") as lock:
        getattr(fcntl, call)(lock, fcntl.LOCK_EX)
        with project.start(sys.executable, "-c", program + "; print(open('turn').read())") as process:
            assert process.stdout.readline() == "waits\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.5)
            project.add({"turn": "its turn"})
            getattr(fcntl, call)(lock, fcntl.LOCK_UN)
            assert process.stdout.readline() == "its turn\n"


def test_only_the_newest_files_are_kept_unless_the_user_has_touched_them(project):
    out = project.folder / "dpcheck-out"
    for text in "one", "two":
        project.run("sh", "-c", f"echo {text} >best.pt")
    assert {str(path.relative_to(out)): path.read_text() for path in out.glob("*/best.pt")} == {
        "sh-files/best.pt": "two\n"
    }
    assert "sh-files/ (4 B, in place of the last check's): best.pt" in project.text
    for touch in (lambda kept: kept.write_text("TWO\n"), lambda kept: kept.with_name("notes").touch()):
        touch(Path(project.written["best.pt"]))
        project.run("sh", "-c", "echo new >best.pt")
    project.run("sh", "-c", "echo nothing written")
    assert sorted(path.name for path in out.iterdir()) == ["sh-files", "sh-files-2", "sh-files-3"]


def test_a_check_that_fails_or_reads_the_kept_files_leaves_them(project):
    project.run("sh", "-c", "echo first >best.pt")
    project.run("sh", "-c", "echo >log; exit 1")
    project.run("sh", "-c", "cat dpcheck-out/sh-files/best.pt | tee log")
    assert (project.text[:6], (project.folder / "dpcheck-out/sh-files/best.pt").read_text()) == ("first\n", "first\n")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("sandbox", ["docker 20.10", "gvisor", "no seccomp"])
def test_in_a_sandbox_it_works_or_says_why_not(project, sandbox):
    project.add({"a": "mine"})
    project.launcher = [sys.executable, Path(__file__).with_name("sandbox.py"), sandbox]
    project.run("sh", "-c", "echo new >a; cat a; ls")
    wanted = "dpcheck: the script was not started" if sandbox == "no seccomp" else "new\na\n"
    assert (project.text.startswith(wanted), (project.folder / "a").read_text()) == (True, "mine"), project


def test_where_nothing_can_be_traced_the_script_is_not_started(project, command):
    """What is traced already cannot be traced again."""
    project.run("env", command, "exec", "--devices=virtual", "sh", "-c", "echo started")
    assert ("could not be protected" in project.text, "started\n" in project.text) == (True, False), project
    project.run(
        "env", command, "exec", "--devices=virtual", "--allow-write=/", "--allow-network=*", "sh", "-c", "echo started"
    )
    assert project.text.startswith("started\n")
