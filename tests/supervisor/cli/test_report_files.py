"""No call, however wrong, costs a file."""

import subprocess

import pytest

FILES = {
    "train.py": "print(1)",
    "a.yaml": "model: {kind: classifier}",
    "b.yaml": "model: {kind: classifier, hidden: 4}",
}
FILES |= {"settings.json": '{"format": 1}', "page.html": "<!doctype html><title>Mine</title>"}


def call(command, folder, *words):
    return subprocess.run([command, *words], cwd=folder, capture_output=True, text=True, timeout=300)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "exec --html train.py --epochs 3",
        "exec --html train.py",
        "run --json a.yaml b.yaml",
        "run --json settings.json b.yaml",
        "run --html page.html b.yaml",
        "run --junit page.html b.yaml",
        "run --json . b.yaml",
        "memory --json a.yaml b.yaml",
        "doctor --html train.py",
        "replay --json train.py nothing",
    ],
)
def test_a_report_replaces_no_other_file(command, write_files, line):
    folder = write_files(FILES)
    done = call(command, folder, *line.split())
    assert (done.returncode, contents(folder)) == (2, FILES), done.stderr
    assert line.split()[2] in done.stderr


def test_a_report_replaces_an_earlier_one_unless_the_call_is_wrong(command, write_files):
    folder = write_files({"r.json": ""})
    reports = ["--json", "r.json", "--junit", "r.xml", "--html", "r.html", "--devices", "virtual"]
    assert call(command, folder, "exec", *reports, "true").returncode == 3
    first = contents(folder)
    assert (call(command, folder, "run", *reports, "gone.py").returncode, contents(folder)) == (2, first)
    assert call(command, folder, "exec", *reports, "false").returncode == 3
    assert [name for name, text in contents(folder).items() if text == first[name]] == []


@pytest.mark.parametrize(
    "words",
    [
        *([name, *rest] for name in ("run", "exec", "replay", "memory") for rest in ([], [""], ["--"], ["--json"])),
        *(["exec", *rest] for rest in (["-m"], ["python"], ["--no-check"], ["--no-check", ""])),
        *(["exec", option, "", "true"] for option in ("--allow-write", "--out", "--nproc", "--entry")),
        *([], [""], ["explain", ""], ["doctor", ""], ["doctor", "--soak"], ["keep"]),
    ],
    ids=str,
)
def test_a_missing_or_empty_argument_is_status_2(command, tmp_path, words):
    done = call(command, tmp_path, *words)
    assert (done.returncode, contents(tmp_path)) == (2, {}), done.stderr
    assert done.stderr or "error" in done.stdout
