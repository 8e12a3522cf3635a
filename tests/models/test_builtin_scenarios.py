"""The scenarios that ship with dpcheck, on virtual GPUs and, where there is one, on a real GPU."""

import re
from pathlib import Path

import pytest
from corpus import sampled

SHIPPED = Path(__file__).resolve().parents[2] / "scenarios"
TEXTS = {path.stem: path.read_text() for path in sorted(SHIPPED.rglob("*.yaml"))}
EXPECT = re.compile(r"^expect:(.*)$", re.MULTILINE)
FAULTY = {name: re.findall(r"[\w-]+", found[1]) for name, text in TEXTS.items() if (found := EXPECT.search(text))}
SOUND = [name for name in TEXTS if name not in FAULTY]
# The faults bring the other kinds of model.
SAMPLE = ["crnn", "encoder_decoder", "lstm_classifier"]


@pytest.fixture(scope="module")
def virtual(run_dpcheck):
    return run_dpcheck("run", SHIPPED, "--devices", "virtual")


@pytest.fixture(scope="module")
def sample(run_dpcheck):
    files = [SHIPPED / "healthy" / f"{name}.yaml" for name in SAMPLE]
    return run_dpcheck("run", *files, SHIPPED / "faults/han_order.yaml", "--devices", "virtual")


@pytest.fixture(scope="module")
def anonymous(check_files):
    stripped = [re.sub(r"#.*", "", EXPECT.sub("", TEXTS[name])) for name in FAULTY]
    files = {f"{number}.yaml": text for number, text in enumerate(stripped)}
    return check_files(files | {"lengths.txt": (SHIPPED / "memory/lengths.txt").read_text()})


@pytest.fixture(scope="module")
def shared(real_gpu, run_dpcheck):
    return run_dpcheck("run", SHIPPED, "--devices", "shared", "--gpus", 2)


@pytest.mark.parametrize(
    ("which", "names"), [("sample", [*SAMPLE, "han_order"]), pytest.param("virtual", TEXTS, marks=pytest.mark.corpus)]
)
def test_all_pass(request, which, names):
    report = request.getfixturevalue(which)
    assert report.status == 0, report
    assert report.stdout.splitlines()[-1] == f"{len(names)} passed, 0 failed"
    assert set(report.scenarios) == set(names)
    assert re.sub(r"dpcheck: \[\d+ s, run \d+\] .*\n", "", report.stderr) == ""


def test_every_fault_has_a_corrected_twin():
    assert len(FAULTY) == 9
    assert {f"{name}_fixed" for name in FAULTY if (SHIPPED / "faults" / f"{name}.yaml").exists()} <= set(SOUND)


@pytest.mark.parametrize("name", sampled(SOUND, SAMPLE))
def test_a_sound_scenario_climbs_the_whole_ladder(request, name):
    scenario = request.getfixturevalue("sample" if name in SAMPLE else "virtual")[name]
    assert scenario["verdict"] == "consistent", scenario["text"]
    agreed = {(run["strategy"], run["gpus"]) for run in scenario["runs"] if run["status"] == "ok"}
    assert agreed == {("single", 0), ("single", 1), ("dp", 2), ("dp", 4), ("ddp", 2), ("ddp", 4)}
    assert scenario["coverage"]["gradients"] > 0
    assert 0 < scenario["coverage"]["smallest_error"] < 0.01


@pytest.mark.parametrize("name", FAULTY)
def test_a_fault_is_named_without_any_hint(anonymous, name):
    scenario = anonymous[str(list(FAULTY).index(name))]
    assert not scenario["passed"]
    assert sorted(finding["code"] for finding in scenario["findings"]) == sorted(FAULTY[name]), scenario["text"]
    assert all(finding["confirmed"] for finding in scenario["findings"]), scenario["text"]


def test_a_bundle_shows_its_fault_again(sample, run_dpcheck):
    replayed = run_dpcheck("replay", sample["han_order"]["findings"][0]["bundle"], cwd=sample.folder)
    assert (replayed.status, replayed.codes("han_order")) == (1, ["index-out-of-shard"]), replayed


@pytest.mark.parametrize(
    ("seed", "selection"),
    [(4, "rnn_classifier"), *(pytest.param(seed, "not wide_head", marks=pytest.mark.corpus) for seed in (1, 2, 3))],
)
def test_other_seeds_raise_no_alarm(run_dpcheck, seed, selection):
    report = run_dpcheck("run", SHIPPED / "healthy", "-k", selection, "--devices=virtual", "--gpus=2", "--seed", seed)
    assert (report.status, report.json["seed"]) == (0, seed), report


@pytest.mark.parametrize("name", TEXTS)
def test_a_real_gpu_gives_the_same_verdict(shared, virtual, name):
    assert shared[name]["verdict"] == virtual[name]["verdict"], shared[name]["text"]
    assert set(shared.codes(name)) == set(virtual.codes(name)), shared[name]["text"]


def test_a_real_gpu_uses_nccl_and_cudnn(shared):
    runs = {run["strategy"]: run for run in shared["lstm_classifier"]["runs"] if run["devices"] == "shared"}
    assert {strategy: run["cudnn"] for strategy, run in runs.items()} == {"single": True, "dp": True, "ddp": True}
    assert runs["ddp"]["transport"] == "nccl"


def test_a_device_side_assert_is_named_and_costs_no_other_scenario(shared):
    finding = shared["han_order"]["findings"][0]
    assert (finding["code"], finding["devices"], finding["confirmed"]) == ("index-out-of-shard", "shared", True)
    assert shared.status == 0, shared
