"""Python scenarios that are faulty, unreadable or prove nothing."""

import pytest
from linear_scenario import BASE, variants

NORM = """
strategies = "dp"
def model():
    net = nn.Sequential()
    net.encoder = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))
    return net
def batches():
    return [torch.randn(8, 3) for _ in range(2)]
"""
AMBIGUOUS = """
def batches():
    yield torch.randn(4, 3), torch.randn(2)
def step(model, batch, device):
    return (model(batch[0]) * batch[1].to(device)).mean()
"""
UNREADABLE = {
    "syntax": ("def step(:", "line 7: SyntaxError"),
    "missing_import": ("import no_such_module", "no_such_module"),
    "no_model": ("del model", "`model`"),
    "no_batch": ("batches = []", "gave no batch"),
    "bad_steps": ("steps = 0", "`steps`"),
    "bad_step": ("def step(model, batch): ...", "(model, batch, device)"),
    "bad_code": ("expect = 'hung'", "did you mean `hang`"),
    "bad_strategy": ("strategies = 'zero'", "`zero`"),
}
FILES = variants(
    norm=NORM,
    accepted=NORM + "hard_splits = False\naccept = ['rows-interact:encoder.*']",
    accepted_elsewhere=NORM + "accept = ['rows-interact:head.*']",
    accepted_beside_a_fault=NORM
    + """
accept = "rows-interact"
def step(model, batch, device):
    return model(batch).tanh().mean() * len(model.device_ids or [0])
""",
    expected=NORM + "expect = 'rows-interact'",
    expected_in_vain="expect = ['rows-interact']",
    ambiguous=AMBIGUOUS,
    ambiguous_by_name=AMBIGUOUS + "strategies = ['ddp']",
    never_split="batches = [torch.ones(1, 3)]",
    one_row="batches = [torch.ones(1, 3)]\nstep = lambda model, batch, device: model(batch.repeat(2, 1)).mean()",
    zero_gradients="step = lambda model, batch, device: model(batch).sum() * 0",
    nothing_compared="step = lambda model, batch, device: None",
    evaluates_wrongly=NORM
    + """
@torch.no_grad()
def step(model, batch, device):
    model(batch)
""",
    derived="""
        strategies = "dp"
        class model(nn.Linear):
            def __init__(self):
                super().__init__(3, 2)
            def forward(self, rows):
                return super().forward(rows).squeeze()
    """,
    raises="""
        def look_up(name):
            return {}[name]
        def step(model, batch, device):
            return look_up("label")
    """,
    raises_in_replica="""
        strategies = "dp"
        class model(nn.Linear):
            def __init__(self):
                super().__init__(3, 2)
            def forward(self, rows):
                if getattr(self, "_is_replica", False):
                    raise ValueError("only in a replica")
                return super().forward(rows)
    """,
    **{name: text for name, (text, _) in UNREADABLE.items()},
)
for side in ("left", "right"):
    FILES[f"{side}/helper.py"] = f"SIDE = {side!r}"
    FILES[f"{side}/{side}.py"] = BASE + (
        f"import helper, in_working_folder\nassert helper.SIDE == {side!r}\n"
        "assert not hasattr(torch, 'side')\ntorch.side = 1"
    )
FILES["in_working_folder.py"] = ""


@pytest.fixture(scope="module")
def report(check_files):
    return check_files(FILES, "--jobs", 2)


def outcome(report, name):
    return report[name]["verdict"], report[name]["passed"], report.codes(name)


def test_an_intended_kind_of_difference_prints_its_accept_line(report):
    assert outcome(report, "norm") == ("inconsistent", False, ["rows-interact"]), report["norm"]["text"]
    assert 'accept = ["rows-interact:encoder.1"]' in report["norm"]["text"]


def test_an_accepted_finding_stays_in_the_report(report):
    assert outcome(report, "accepted") == ("consistent", True, ["rows-interact"]), report["accepted"]["text"]
    assert report["accepted"]["findings"][0]["accepted"]
    assert report["accepted"]["warnings"] == []


def test_an_entry_that_matches_nothing_is_a_warning(report):
    assert not report["accepted_elsewhere"]["passed"]
    assert "rows-interact:head.*" in report["accepted_elsewhere"]["warnings"][0]


def test_accept_hides_nothing_else(report):
    scenario = report["accepted_beside_a_fault"]
    assert scenario["verdict"] == "inconsistent", scenario["text"]
    assert {finding["accepted"] for finding in scenario["findings"]} == {True, False}, scenario["text"]


def test_expect_changes_the_pass_and_not_the_verdict(report):
    assert outcome(report, "expected") == ("inconsistent", True, ["rows-interact"])
    assert outcome(report, "expected_in_vain") == ("consistent", False, [])


@pytest.mark.parametrize(("name", "reason"), [("ambiguous", "ambiguous"), ("one_row", "no row")])
def test_ddp_is_skipped_where_rows_cannot_be_dealt(report, name, reason):
    assert report[name]["passed"], report[name]["text"]
    assert report.statuses(name) == {"single": "ok", "dp": "ok", "ddp": "skipped"}
    assert reason in report[name]["runs"][-1]["reason"]


@pytest.mark.parametrize("name", ["ambiguous_by_name", "never_split", "zero_gradients"])
def test_what_proves_nothing_is_inconclusive(report, name):
    assert outcome(report, name) == ("inconclusive", False, []), report[name]["text"]


def test_nothing_compared_is_never_a_pass(report):
    assert not report["nothing_compared"]["passed"]


def test_outputs_alone_can_show_a_fault(report):
    assert report.codes("evaluates_wrongly") == ["rows-interact"], report["evaluates_wrongly"]["text"]


def test_a_finding_from_a_hard_split_says_so(report):
    assert report.codes("derived") == ["small-shard"], report["derived"]["text"]
    assert report["derived"]["findings"][0]["derived"]


@pytest.mark.parametrize(
    ("name", "statement", "functions"),
    [("raises", "return {}[name]", ["step", "look_up"]), ("raises_in_replica", "raise ValueError", ["forward"])],
)
def test_an_exception_comes_with_the_users_frames_only(report, name, statement, functions):
    finding = report[name]["findings"][0]
    assert finding["file"] == f"{name}.py"
    assert statement in FILES[finding["file"]].splitlines()[finding["line"] - 1]
    frames = [line for line in finding["traceback"].splitlines() if line.startswith("  File ")]
    assert [frame.split()[-1] for frame in frames] == functions, finding["traceback"]


def test_a_failure_on_the_cpu_is_shown_plainly(report):
    assert report.codes("raises") == ["fails-on-cpu"]
    assert "KeyError: 'label'" in report["raises"]["text"]


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_scenario_says_why(report, name):
    assert "cannot be read" in report[name]["text"]
    assert f"{name}.py: " in report[name]["errors"][0]
    assert UNREADABLE[name][1] in report[name]["errors"][0]


@pytest.mark.parametrize("name", ["left", "right"])
def test_imports_never_meet(report, name):
    assert report[name]["passed"], report[name]["text"]
