"""A batch that would keep the CPU busy for minutes gets its reference from the real GPU."""

import pytest

SCENARIO = """
import itertools, torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
strategies = "{strategy}"
calls = itertools.count()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(40, 512, 2, batch_first=True), nn.Linear(512, 5)
    def forward(self, frames, lengths):
        packed = pack_padded_sequence(frames, {lengths}, batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.rnn(packed)[0], batch_first=True, total_length={width})
        return self.head(states.mean(1)) * {factor}

model = Net
def batches():
    lengths = torch.randint(200, 250, (512,))
    lengths[0] = 250
    yield torch.randn(512, 250, 40), lengths, torch.randint(5, (512,))
def step(model, batch, device):
    return nn.functional.cross_entropy(model(batch[0], batch[1]), batch[2].to(device))
"""
HEALTHY = {"lengths": "lengths.cpu()", "width": "frames.size(1)", "factor": "1"}
KINDS = {
    "healthy": {},
    "moved_lengths": {"lengths": "lengths"},
    "own_width": {"width": "None"},
    "only_when_large": {"factor": "(1.01 if len(frames) == 256 else 1)"},
    "only_once": {"factor": "(1.01 if len(frames) == 256 and next(calls) == 0 else 1)"},
}


@pytest.fixture
def check(real_gpu, run_dpcheck, write_files):
    def run(kind, strategy, devices="shared"):
        folder = write_files({"net.py": SCENARIO.format(strategy=strategy, **HEALTHY | KINDS[kind])})
        return run_dpcheck("run", folder, "--devices", devices, "--gpus", 2)["net"]

    return run


@pytest.mark.parametrize("strategy", ["dp", "ddp"])
def test_a_healthy_model_is_checked_on_all_rows_and_says_what_the_cpu_did_not_see(check, strategy):
    result = check("healthy", strategy, "auto")
    assert result["verdict"] == "consistent", result["text"]
    assert "rows 256+256" in result["text"]
    assert "one GPU against the CPU at full size" in result["text"]


def test_a_fault_on_one_gpu_is_named(check):
    result = check("moved_lengths", "dp")
    assert [finding["code"] for finding in result["findings"]] == ["lengths-on-gpu"], result["text"]


@pytest.mark.parametrize(
    ("kind", "strategy", "shards"), [("own_width", "dp", "2 + 2"), ("only_when_large", "ddp", "256 + 256")]
)
def test_a_fault_of_the_split_is_studied_on_few_rows_if_it_shows_there(check, kind, strategy, shards):
    result = check(kind, strategy)
    assert result["verdict"] == "inconsistent", result["text"]
    assert f"shards of {shards} rows" in result["text"]


def test_a_difference_that_does_not_come_back_is_no_pass(check):
    result = check("only_once", "dp")
    assert result["verdict"] == "inconclusive", result["text"]
