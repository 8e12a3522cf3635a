"""Without a real GPU, a large model is checked on a few short rows. The labels are model-labelled."""

import json

import pytest
from corpus import sampled, selected_names

SCENARIO = """
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
strategies = {strategy!r}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn = nn.Embedding(270_000, 64), nn.GRU(64, 64, batch_first=True)
        self.wide, self.head = nn.Linear(64, 1100), nn.Linear(1100, 3)
    def forward(self, words, lengths):
        packed = pack_padded_sequence(self.embed(words), lengths.cpu(), batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.rnn(packed)[0], batch_first=True, total_length={width})
        ranks = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
        weight = self.wide.weight + 0
        if {skewed} and (ranks > 1 or getattr(self, "_is_replica", False)):
            weight.register_hook(lambda gradient: gradient * 1.01)
        return self.head(nn.functional.linear(states, weight, self.wide.bias).tanh().mean(1))

model = Net
def batches():
    lengths = torch.tensor([128, 37, 90, 64, 111, 12, 75, 53])
    yield torch.randint(1, 270_000, (8, 128)), lengths, torch.tensor([0, 1, 2, 0, 1, 2, 0, 1])
def step(model, batch, device):
    {first}
    return nn.functional.cross_entropy(model(batch[0], batch[1]), batch[2].to(device))
"""
HEALTHY = {"strategy": "dp", "width": "words.size(1)", "skewed": False, "first": "pass"}
KINDS = {
    "healthy": {"strategy": ["dp", "ddp"]},
    "skewed_dp": {"skewed": True},
    "skewed_ddp": {"skewed": True, "strategy": "ddp"},
    "own_width": {"width": "None"},
    "fixed_shape": {"first": "assert batch[0].shape == (8, 128)"},
}
USED = "such as 8 rows of length 128: 4 rows of length "


def files(*names):
    return {f"{name}.py": SCENARIO.format(**HEALTHY | KINDS[name]) for name in names}


@pytest.fixture(scope="module")
def report(request, check_files):
    return check_files(files(*selected_names(request)))


@pytest.mark.parametrize("name", sampled(["healthy", "fixed_shape"], ["healthy"]))
def test_a_healthy_one_passes_and_says_what_was_used(report, name):
    assert report[name]["verdict"] == "consistent", report[name]["text"]
    assert (USED in report[name]["text"]) == (name == "healthy"), report[name]["text"]


@pytest.mark.parametrize("name", sampled(["skewed_dp", "skewed_ddp"], ["skewed_ddp"]))
def test_an_error_of_one_percent_in_one_layer_is_caught(report, name):
    assert report[name]["verdict"] == "inconsistent", report[name]["text"]
    assert "the gradient of `wide.weight` is off by 0.01" in report[name]["text"]
    assert USED in report[name]["text"]


@pytest.mark.parametrize("name", sampled(["own_width"], []))
def test_short_rows_still_differ_in_length_and_their_bundle_replays(report, run_dpcheck, name):
    assert (report.codes(name), USED in report[name]["text"]) == (["shard-padded-length"], True), report[name]["text"]
    bundle = report.folder / "dpcheck-out" / name
    assert json.loads((bundle / "bundle.json").read_text())["batches"][0]["stride"] > 1
    assert run_dpcheck("replay", bundle).codes(name) == ["shard-padded-length"]


@pytest.mark.corpus
def test_thorough_takes_everything(check_files):
    result = check_files(files("healthy"), "--thorough", "--strategy=dp")["healthy"]
    assert result["verdict"] == "consistent", result["text"]
    assert "rows 4+4" in result["text"] and "not checked" not in result["text"] and "sums" not in result["text"]
