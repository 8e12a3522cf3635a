"""`dpcheck explain`, the page made from the same texts, and the examples in them."""

import dataclasses
import functools
import re
import subprocess
import textwrap
from pathlib import Path

import pytest
from execution import executor

ROOT = Path(__file__).resolve().parents[3]
SNAPSHOTS = Path(__file__).parent / "snapshots"
SOURCES = "".join(file.read_text() for file in sorted((ROOT / "src/supervisor").rglob("*.cpp")))
ENTRIES = dict(re.findall(r'\.name = "([\w-]+)",[^"]*R"entry\(\n(.*?)\)entry"', SOURCES, re.DOTALL))
OF_THE_MACHINE = {"faulty-device", "faulty-link", "faulty-host-memory", "stack-mismatch"}


@dataclasses.dataclass
class Example:
    options: str
    wrong: str
    right: str
    changes: list[str]


def read_example(entry):
    options, *lines = entry.split("\n@@ ")[1].splitlines()
    wrong, right = ("".join(line[1:] + "\n" for line in lines if not line.startswith(mark)) for mark in "+-")
    return Example(options, wrong, right, [line for line in lines if line.startswith(("-", "+"))])


EXAMPLES = {code: read_example(entry) for code, entry in ENTRIES.items() if code not in OF_THE_MACHINE}


def snapshot_of(finding):
    fields = "".join(f"{key}: {finding[key]}\n" for key in ("message", "line", "subject", "fix", "confirmed"))
    return re.sub(r"in \d+ s$", "in N s", fields, flags=re.M)  # how long a hang was waited for


@pytest.fixture(scope="module")
def explain(command):
    # With no PATH there is no Python to start, let alone torch.
    return lambda *words: subprocess.run([command, "explain", *words], env={"PATH": ""}, capture_output=True, text=True)


@pytest.fixture(scope="module")
def result_of(check_files, command, tmp_path_factory):
    @functools.cache
    def report(options):
        files = {}
        for code, example in EXAMPLES.items():
            if example.options == options:
                files |= {f"wrong-{code}.py": example.wrong, f"right-{code}.py": example.right}
        return check_files(files, *options.split())

    def result(version, code):
        example = EXAMPLES[code]
        if not example.options.startswith("exec"):
            return report(example.options)[f"{version}-{code}"]
        files = {"example.py": getattr(example, version)}
        return executor(command, tmp_path_factory)(*example.options.split()[1:], "example.py", files=files).results[0]

    return result


@pytest.mark.parametrize("code", EXAMPLES)
def test_wrong_example_gives_its_snapshot(code, result_of):
    result = result_of("wrong", code)
    assert [finding["code"] for finding in result["findings"]][:1] == [code], result["text"]
    assert snapshot_of(result["findings"][0]) == (SNAPSHOTS / f"{code}.txt").read_text()


@pytest.mark.parametrize("code", EXAMPLES)
def test_right_example_passes(code, result_of):
    result = result_of("right", code)
    assert result["verdict"] == "consistent", result["text"]


@pytest.mark.parametrize("code", EXAMPLES)
def test_explanation_shows_the_example_that_is_tested(code, explain):
    done, example = explain(code), EXAMPLES[code]
    assert done.returncode == 0, done.stderr
    wrong, right = done.stdout.split("\nRight")
    assert wrong.startswith(f"{code}: ")
    assert example.options in wrong
    assert textwrap.indent(example.wrong, "    ") in wrong
    assert re.findall(r"^    ([-+].*)", right, re.M) == example.changes
    assert re.search(r"^Fix: \w", right, re.M)


@pytest.mark.parametrize("code", sorted(OF_THE_MACHINE))
def test_fault_of_the_machine_points_to_the_doctor(code, explain):
    done = explain(code)
    assert done.returncode == 0
    assert "doctor" in done.stdout
    assert "Wrong" not in done.stdout


def test_list_has_every_code(explain):
    done = explain()
    assert done.returncode == 0, done.stderr
    assert sorted(line.split()[0] for line in done.stdout.split("\n\n")[0].splitlines()) == sorted(ENTRIES)


def test_unknown_code_is_a_wrong_call_and_names_the_nearest(explain):
    done = explain("row-interacts")
    assert (done.returncode, done.stdout) == (2, "")
    assert "did you mean `rows-interact`" in done.stderr


def test_page_is_current(explain):
    page = (ROOT / "docs/findings.md").read_text()
    assert page == explain("--markdown").stdout, "run: dpcheck explain --markdown > docs/findings.md"
