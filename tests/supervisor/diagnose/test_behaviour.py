"""What a diagnosis promises beyond the first code: order, acceptance, evidence, honesty and bundles."""

import json
import re
import shutil
import textwrap

import pytest

STACKED = """
    import torch
    from torch import nn
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    strategies = ["dp"]

    class Net(nn.GRU):
        def forward(self, x, lengths):
            packed = pack_padded_sequence(x, lengths, batch_first=True)
            states, _ = super().forward(packed, torch.zeros(1, len(x), 5))
            return pad_packed_sequence(states, batch_first=True)[0]

    def model():
        return Net(3, 5)

    def batches():
        yield torch.randn(4, 6, 3), torch.tensor([6, 5, 3, 2])
"""

NORMALISED = """
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body, self.norm, self.head = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)

        def forward(self, x):
            return self.head(self.norm(self.body(x)).tanh())

    def model():
        return Net()

    def batches():
        return [torch.randn(16, 3) for _ in range(2)]

    def step(model, batch, device):
        return model(batch.to(device)).square().mean()
"""
NORMALISED_AND_SUMMED = NORMALISED.replace(".mean()", ".sum()") + '\n    strategies = ["ddp"]\n'

UNLIKE_COLLECTIVES = """
    import torch
    import torch.distributed as dist

    strategies = ["ddp"]

    def model():
        return torch.nn.Linear(3, 2)

    def batches():
        yield torch.randn(8, 3)

    def step(model, batch, device):
        loss = model(batch.to(device)).square().mean()
        if dist.get_rank() == 0:
            dist.all_reduce(loss.detach().clone())
        else:
            dist.broadcast(loss.detach().clone(), 0)
        return loss
"""

SKEWED_IN_REPLICAS = """
    import torch

    strategies = ["dp"]

    class Net(torch.nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            if getattr(self, "_is_replica", False) and y.requires_grad:
                y.register_hook(lambda gradient: gradient * 1.01)
            return y

    def model():
        return Net(3, 2)

    def batches():
        yield torch.randn(8, 3)
"""

BROKEN_EVERYWHERE = """
    import torch

    def model():
        return torch.nn.Embedding(3, 2)

    def batches():
        yield torch.arange(4)
"""

NARROW = STACKED.replace("x, lengths, batch", "x, lengths.cpu(), batch").replace("torch.zeros", "x.new_zeros")
WIDENED = NARROW.replace("states, batch_first=True", "states, batch_first=True, total_length=x.size(1)")


def line_of(text, source):
    (number,) = (n for n, line in enumerate(source.lstrip("\n").splitlines(), 1) if text in line)
    return number


@pytest.fixture(scope="module")
def report(check_files):
    return check_files(
        {
            "stacked.py": STACKED,
            "normalised.py": NORMALISED,
            "collectives.py": UNLIKE_COLLECTIVES,
            "skewed.py": SKEWED_IN_REPLICAS,
            "broken.py": BROKEN_EVERYWHERE,
            "narrow.py": NARROW,
        }
    )


def test_stacked_faults_come_root_cause_first(report):
    findings = report["stacked"]["findings"]
    assert [(finding["code"], finding["line"], finding["behind"]) for finding in findings] == [
        ("lengths-on-gpu", line_of("packed = ", STACKED), None),
        ("tensor-left-on-cpu", line_of("torch.zeros", STACKED), 0),
        ("shard-padded-length", line_of("return pad_packed", STACKED), 1),
    ], report["stacked"]["text"]
    assert "nothing else was found" in report["stacked"]["text"]


@pytest.fixture(scope="module")
def accepting(report, check_files):
    printed = re.search(r"accept = \[.*\]", report["normalised"]["text"])
    assert printed, report["normalised"]["text"]
    line = f"\n    {printed[0]}\n"
    return check_files({"alone.py": NORMALISED + line, "summed.py": NORMALISED_AND_SUMMED + line})


def test_printed_accept_line_makes_batchnorm_pass(report, accepting):
    assert report["normalised"]["verdict"] == "inconsistent"
    result = accepting["alone"]
    assert (result["verdict"], result["passed"]) == ("consistent", True), result["text"]
    assert {(finding["code"], finding["accepted"]) for finding in result["findings"]} == {("rows-interact", True)}


def test_fault_behind_an_accepted_one_is_still_found(accepting):
    result = accepting["summed"]
    assert result["verdict"] == "inconsistent", result["text"]
    assert [finding["code"] for finding in result["findings"] if not finding["accepted"]] == ["loss-weighting"]


@pytest.mark.parametrize(("rank", "call"), [(0, "all_reduce"), (1, "broadcast")])
def test_collective_mismatch_names_each_ranks_call_and_line(report, rank, call):
    finding = report["collectives"]["findings"][0]
    assert finding["code"] == "collective-mismatch"
    wanted = rf"rank {rank} calls {call}\(.* line {line_of(call, UNLIKE_COLLECTIVES)}\b"
    assert re.search(wanted, "\n".join(finding["evidence"])), finding["evidence"]


def test_gradient_skewed_in_replicas_is_unexplained(report):
    assert report.codes("skewed") == ["unexplained"], report["skewed"]["text"]
    finding = report["skewed"]["findings"][0]
    assert re.search("weight|bias", finding["subject"])
    assert finding["evidence"]


@pytest.mark.parametrize(("name", "confirmed"), [("narrow", True), ("skewed", False), ("broken", False)])
def test_only_a_repair_that_was_rerun_confirms(report, name, confirmed):
    assert [finding["confirmed"] for finding in report[name]["findings"]] == [confirmed], report[name]["text"]


@pytest.fixture
def saved(report):
    return report.folder / report["narrow"]["findings"][0]["bundle"]


@pytest.fixture
def copied(report, saved, tmp_path):
    """The bundle in a copy of its project, which a test may change."""
    shutil.copytree(report.folder, tmp_path / "project")
    return tmp_path / "project" / saved.relative_to(report.folder)


def test_bundle_replays_from_another_folder(saved, run_dpcheck):
    replay = run_dpcheck("replay", saved)
    assert replay.status == 1, replay
    assert replay.codes("narrow") == ["shard-padded-length"]


def test_bundle_passes_once_the_model_is_fixed(copied, tmp_path, run_dpcheck):
    (tmp_path / "project/narrow.py").write_text(textwrap.dedent(WIDENED))
    replay = run_dpcheck("replay", copied)
    assert replay.status == 0, replay


def test_bundle_holds_text_and_raw_tensors_but_no_pickle(saved):
    assert {path.name for path in saved.iterdir()} == {"bundle.json", "finding.txt", "batches.safetensors"}
    assert json.loads((saved / "bundle.json").read_text())["format"] == 1
    assert "shard-padded-length" in (saved / "finding.txt").read_text()
    content = (saved / "batches.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    tensors = [entry for name, entry in json.loads(content[8:start]).items() if name != "__metadata__"]
    assert tensors
    assert sum(end - begin for begin, end in (entry["data_offsets"] for entry in tensors)) == len(content) - start


def test_bundle_whose_scenario_is_gone_is_refused(copied, tmp_path, run_dpcheck):
    # The bundle would fall back on the original, which other tests need.
    manifest = copied / "bundle.json"
    scenario = tmp_path / "project/narrow.py"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "scenario": str(scenario)}))
    scenario.unlink()
    replay = run_dpcheck("replay", copied)
    assert replay.status == 2, replay
    assert f"{scenario}, which is gone" in replay.stderr


def test_bundle_of_a_newer_format_is_refused(copied, run_dpcheck):
    (copied / "bundle.json").write_text(json.dumps({"format": 2}))
    replay = run_dpcheck("replay", copied)
    assert replay.status == 2, replay
    assert "newer dpcheck" in replay.stderr
