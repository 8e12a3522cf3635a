"""Each way in that docs/examples shows, run as its first line says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "docs/examples"


def printed_by(*line, cwd):
    done = subprocess.run(line, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def built():
    if "DPCHECK_CPP_EXAMPLE" not in os.environ:
        pytest.skip("needs DPCHECK_CPP_EXAMPLE, which ctest sets")
    return Path(os.environ["DPCHECK_CPP_EXAMPLE"])


def test_a_scenario_file(run_dpcheck):
    report = run_dpcheck("run", EXAMPLES / "tagger.py")
    assert (report.status, report.codes("tagger")) == (0, ["shard-padded-length"]), report


def test_the_readmes_script_goes_from_its_error_to_its_patch(command, tmp_path):
    shutil.copy(EXAMPLES / "train.py", tmp_path)
    line = [command, "exec", "--devices", "virtual", "--patch", "fix.diff", "train.py"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    codes = [line.partition(":")[0] for line in done.stdout.splitlines() if line.startswith("error[")]
    assert (done.returncode, codes) == (1, ["error[shard-padded-length]"]), done.stdout + done.stderr
    assert "shrunk to 2 rows" in done.stdout
    changes = re.findall(r"(?m)^[-+] .*\n", (tmp_path / "fix.diff").read_text())
    for page in (EXAMPLES.parent / "getting-started.md", EXAMPLES.parents[1] / "README.md"):
        assert [change in page.read_text() for change in changes] == [True, True]
    printed_by("git", "apply", "fix.diff", cwd=tmp_path)
    assert "pass train" in printed_by(command, "replay", "dpcheck-out/train", "--devices", "virtual", cwd=tmp_path)


@pytest.mark.corpus
@pytest.mark.parametrize(("page", "said"), [("memory.md", "it fits 256.00 MiB"), ("watch.md", "dpcheck: watched")])
def test_a_guides_command_on_the_example(command, tmp_path, page, said):
    (line,) = re.findall(r"(?m)^dpcheck (.*) docs/examples/train.py", (EXAMPLES.parent / page).read_text())
    done = subprocess.run([command, *line.split(), EXAMPLES / "train.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and said in done.stdout + done.stderr, done.stdout + done.stderr


def test_every_link_of_the_manual_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
        return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

    broken = []
    for page in (*EXAMPLES.parent.glob("*.md"), *EXAMPLES.parents[1].glob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert [link for link in broken if not link.startswith("findings.md")] == []


def test_a_script(tmp_path):
    assert "warning[rows-interact]" in printed_by(sys.executable, EXAMPLES / "in_a_script.py", cwd=tmp_path)


@pytest.mark.corpus
def test_a_pytest_test(tmp_path):
    line = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", EXAMPLES / "in_pytest.py"]
    assert " 1 passed" in printed_by(*line, cwd=tmp_path)


def test_a_plugin_gives_each_of_its_models(run_dpcheck, built):
    report = run_dpcheck("run", built / "libspeech_plugin.so", "--gpus", 2)
    assert report.status == 0, report
    assert report.codes("speech") == []
    assert report.codes("speech_with_state_on_cpu") == ["tensor-left-on-cpu"]


def test_a_yaml_file_sets_a_plugins_switch(check_files, built):
    text = f"model: {{kind: speech, plugin: '{built}/libspeech_plugin.so', state_on_cpu: true}}"
    report = check_files({"own.yaml": text})
    assert report.codes("own") == ["tensor-left-on-cpu"], report


def test_a_googletest_program(built, tmp_path):
    assert "[  PASSED  ] 2 tests." in printed_by(built / "speech_test", cwd=tmp_path)
