"""The HTML page, JUnit XML and GitHub's annotations, as the real command writes them."""

import re
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import pytest
from browser import open_tab

REPORTS = ["--html", "report.html", "--junit", "report.xml"]
VIRTUAL = ["--devices", "virtual", "--gpus", "2"]

ODD = "<img src=x onerror=alert(1)>&amp;\"']]>\x1b[2J\x07\u202e%0A,##[error]"
SPELLED = "<img src=x onerror=alert(1)>&amp;\"']]>\\x1b[2J\\x07\\xe2\\x80\\xae%0A,##[error]"
IN_LOG = SPELLED.replace("##[", "##\\x5b")
COMMANDS = "\n::warning::one\n  ::warning::two\r::warning::three\n\u3000::warning::four"

RAISES = f"""
import torch
def model(): return torch.nn.Linear(2, 2)
def batches(): return [torch.ones(4, 2)]
def step(model, batch, device):
    raise ValueError(MESSAGE)  # source {ODD}
MESSAGE = {ODD + COMMANDS!r}
"""
NARROW = "model: {kind: tagger, total_length: false}\nstrategies: [dp]\nsteps: 1\n"
HEALTHY = "model: {kind: tagger}\nstrategies: [dp]\nsteps: 1\nhard_splits: false\n"
FILES = {
    f"in {ODD}/name {ODD}.py": RAISES,
    "narrow.yaml": NARROW,
    "expected.yaml": NARROW + "expect: shard-padded-length\n",
    "healthy.yaml": HEALTHY,
    "missing.yaml": HEALTHY + "expect: hang\n",
    "unreadable.yaml": "modle: 1\n",
}


@pytest.fixture(scope="module")
def report(write_files, run_dpcheck):
    folder = write_files({f"project/{name}": text for name, text in FILES.items()})
    github = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(folder)}
    return run_dpcheck("run", *FILES, *VIRTUAL, *REPORTS, "-j", 1, cwd=folder / "project", env=github)


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("needs chromium")
    with open_tab(program, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def junit_cases(folder):
    return {case.get("name"): case for case in ElementTree.parse(folder / "report.xml").iter("testcase")}


def test_junit_has_a_case_for_each_scenario(report):
    cases = junit_cases(report.folder)
    assert {name: (case[0].tag, case[0].get("type")) for name, case in cases.items()} == {
        f"name {SPELLED}": ("failure", "fails-on-cpu"),
        "narrow": ("failure", "shard-padded-length"),
        "expected": ("system-out", None),
        "healthy": ("system-out", None),
        "missing": ("failure", "missing"),
        "unreadable": ("error", "unreadable"),
    }
    assert cases["narrow"].get("file") == "narrow.yaml"
    assert float(cases["narrow"].get("time")) == pytest.approx(report["narrow"]["seconds"], abs=1e-3)
    assert report["narrow"]["findings"][0]["fix"] in cases["narrow"][0].text
    suite = ElementTree.parse(report.folder / "report.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["6", "3", "1", "0"]


def test_odd_text_stays_text_in_junit(report):
    case = junit_cases(report.folder)[f"name {SPELLED}"]
    assert case.get("file") == f"in {SPELLED}/name {SPELLED}.py"
    assert f"ValueError: {SPELLED}" in case[0].get("message")
    assert f"ValueError: {IN_LOG}" in case[0].text


def test_odd_text_stays_text_in_the_terminal(report):
    ordinary = report.stdout[: report.stdout.index("\n::error ")]
    for part in (
        f"FAIL name {IN_LOG}:",
        f"--> in {IN_LOG}/",
        f"ValueError: {IN_LOG}",
        f"# source {IN_LOG}",
        "warning::four",
    ):
        assert part in ordinary
    assert not re.search("[\x00-\x08\x0b-\x1f\u202e]|##\\[", report.stdout + report.stderr)
    assert not [line for line in (ordinary + report.stderr).splitlines() if line.strip().startswith("::")]


def test_only_findings_that_fail_a_scenario_are_annotated(report):
    *_, odd, narrow, last = report.stdout.splitlines()
    assert (last, report.stdout.count("\n::")) == ("2 passed, 4 failed", 2)
    # The built-in model's source lies outside the workspace.
    assert narrow.startswith("::error file=project/narrow.yaml,line=1,title=shard-padded-length in narrow::")
    assert "%0Afix: " in narrow
    in_message = IN_LOG.replace("%", "%25")
    in_property = in_message.replace(",", "%2C")
    assert odd.startswith(
        f"::error file=project/in {in_property}/name {in_property}.py,line=5,title=fails-on-cpu in name {in_property}::"
    )
    assert f"ValueError: {in_message}" in odd


def test_json_lists_the_worst_tensors_first(report):
    run = report["healthy"]["runs"][-1]
    shares = [tensor["error_over_bound"] for tensor in run["tensors"]]
    assert 1 < len(shares) <= 16
    assert shares == sorted(shares, reverse=True)
    assert (run["tensors"][0]["name"], shares[0]) == (run["worst_tensor"], run["worst_error_over_bound"])
    assert len({tensor["name"] for tensor in run["tensors"]}) == len(shares)


def test_the_page_follows_the_colour_scheme_and_fits_a_phone(report, tab):
    def brightness(part):
        return sum(map(int, re.findall(r"\d+", tab.evaluate(f"getComputedStyle(document.body).{part}")))) / 3

    tab.open(report.folder / "report.html", "light")
    assert brightness("backgroundColor") > 200 > 60 > brightness("color")
    tab.open(report.folder / "report.html", "dark", width=375)
    assert brightness("color") > 200 > 60 > brightness("backgroundColor")
    assert tab.evaluate("document.documentElement.scrollWidth") <= 375


def test_the_page_fetches_nothing_and_may_run_nothing(report, tab):
    page = report.folder / "report.html"
    tab.open(page)
    assert {sent["request"]["url"] for sent in tab.seen("Network.requestWillBeSent")} - {"data:,"} == {page.as_uri()}
    assert tab.each("script, [src], [href]:not([href^='#'], [href='data:,'])") == []
    script = "Object.assign(document.createElement('script'), {text: 'window.ran = true'})"
    assert tab.evaluate(f"document.body.append({script}); 'ran' in window") is False


def test_odd_text_stays_text_on_the_page(report, tab):
    tab.open(report.folder / "report.html")
    assert tab.each("img, [onerror]") == []
    assert tab.each("#scenario-0 h2") == [f"name {SPELLED}"]
    assert f"ValueError: {SPELLED}" in tab.each("#scenario-0 h3")[0]
    assert tab.each("#scenario-0 .source figcaption")[0].startswith(f"in {SPELLED}/name {SPELLED}.py:5")
    assert f"# source {SPELLED}" in tab.each("#scenario-0 mark")[0]
    assert not re.search("[\x00-\x08\x0b-\x1f\u202e]", (report.folder / "report.html").read_text(encoding="utf-8"))


def test_the_page_shows_rungs_shards_errors_and_memory(report, tab):
    tab.open(report.folder / "report.html")
    rows = tab.each(".glance tr", "[...node.cells].map(cell => cell.textContent.trim())")
    assert rows[2] == ["narrow", "fail", "✓ agrees", "✓ agrees", "✗ fails", "shard-padded-length"]

    finding = report["narrow"]["findings"][0]
    drawn = tab.each("#scenario-1 .shard", "node.querySelectorAll('.row').length")
    assert f"shards of {drawn[0]} + {drawn[1]} rows" in finding["evidence"][0]
    assert finding["shrunk_to"].startswith(f"{len(tab.each('#scenario-1 .kept'))} rows")
    lengths = [int(title.split()[-1]) for title in tab.each("#scenario-1 .row title")]
    assert len(set(lengths)) > 1
    widths = tab.each("#scenario-1 .row", "node.width.baseVal.value")
    assert widths == pytest.approx([100 * length / max(lengths) for length in lengths], abs=0.1)

    runs = report["healthy"]["runs"]
    assert len(tab.each("#scenario-3 .margins .good")) == sum(len(run["tensors"]) for run in runs) > 0
    assert len(tab.each("#scenario-3 .memory .bar")) == sum(len(run["peak_bytes"]) for run in runs) == 3


def test_a_report_that_cannot_be_written_does_not_cost_the_others(report, run_dpcheck, write_files):
    folder = write_files({"file": ""})
    bundle = report.folder / report["narrow"]["findings"][0]["bundle"]
    reports = ["--html", "file/report.html", "--junit", "report.xml"]
    replayed = run_dpcheck("replay", bundle, *reports, cwd=folder, env={"GITHUB_ACTIONS": ""})
    cases = junit_cases(folder)
    assert cases["narrow"][0].tag == "failure"
    assert "file/report.html could not be written" in cases["(the run)"].find("error").get("message")
    assert "file/report.html could not be written" in replayed.json["error"]
    assert "::error" not in replayed.stdout


def test_a_run_that_ends_early_is_an_error_whatever_its_bytes(command, tmp_path):
    done = subprocess.run([command, "run", b"no \xff\xef\xbf\xbf such", *REPORTS], cwd=tmp_path, capture_output=True)
    assert done.returncode == 2
    spelled = "no \\xff\\xef\\xbf\\xbf such"
    assert spelled in junit_cases(tmp_path)["(the run)"].find("error").get("message")
    assert spelled in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_interrupted_run_is_an_error(command, write_files):
    folder = write_files({"first.yaml": "modle: 1\n", "second.yaml": HEALTHY})
    line = [command, "run", ".", *VIRTUAL, *REPORTS, "-j", "1", "--soak", "10m"]
    with subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)
    assert junit_cases(folder)["(the run)"].find("error").get("type") == "interrupted"
    assert "The run was interrupted" in (folder / "report.html").read_text(encoding="utf-8")


def test_doctor_writes_them_too(run_dpcheck):
    checked = run_dpcheck("doctor", "--devices", "virtual", *REPORTS)
    (case,) = junit_cases(checked.folder).values()
    assert (checked.status, case.get("name"), case[0].tag) == (0, "doctor", "system-out")
    assert case[0].text in checked.stdout
    page = (checked.folder / "report.html").read_text(encoding="utf-8")
    assert page.count('<th scope="row">') == len(re.findall("^(pass|warn|skip) ", checked.stdout, re.MULTILINE)) > 0
