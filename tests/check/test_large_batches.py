"""A batch that would keep the CPU busy for minutes gets its reference from the real GPU."""

import pytest

SCENARIO = """
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
strategies = "{strategy}"

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(40, 512, 3, batch_first=True), nn.Linear(512, 5)
    def forward(self, frames, lengths):
        packed = pack_padded_sequence(frames, {lengths}, batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.rnn(packed)[0], batch_first=True, total_length=frames.size(1))
        return self.head(states.sum(1) / 100) * {factor}

model = Net
def batches():
    lengths = torch.randint(300, 500, (512,))
    lengths[0] = 500
    yield torch.randn(512, 500, 40), lengths, torch.randint(5, (512,))
def step(model, batch, device):
    return nn.functional.cross_entropy(model(batch[0], batch[1]), batch[2].to(device))
"""
KINDS = {
    "healthy": ("lengths.cpu()", "1"),
    "moved_lengths": ("lengths", "1"),
    "by_rows": ("lengths.cpu()", "len(frames) ** -0.5"),
    "only_when_large": ("lengths.cpu()", "(1.01 if len(frames) == 256 else 1)"),
}


@pytest.fixture(scope="module", params=["dp", "ddp"])
def report(request, real_gpu, run_dpcheck, write_files):
    files = {
        f"{kind}.py": SCENARIO.format(strategy=request.param, lengths=lengths, factor=factor)
        for kind, (lengths, factor) in KINDS.items()
    }
    return run_dpcheck("run", write_files(files), "--devices", "shared", "--gpus", 2)


def test_a_healthy_model_is_checked_on_all_rows_and_says_what_the_cpu_did_not_see(report):
    healthy = report["healthy"]
    assert healthy["verdict"] == "consistent", healthy["text"]
    assert "rows 256+256" in healthy["text"]
    assert "one GPU against the CPU at full size" in healthy["text"]


def test_a_fault_on_one_gpu_is_named(report):
    assert report.codes("moved_lengths") == ["lengths-on-gpu"], report["moved_lengths"]["text"]


@pytest.mark.parametrize(("name", "shards"), [("by_rows", "2 + 2"), ("only_when_large", "256 + 256")])
def test_a_fault_of_the_split_is_studied_on_few_rows_if_it_shows_there(report, name, shards):
    assert report[name]["verdict"] == "inconsistent", report[name]["text"]
    assert f"shards of {shards} rows" in report[name]["text"]
