"""A large model's tensors are compared as they are made, and its weights are watched in place of being copied."""

import pytest
from corpus import sampled, selected_names

SCENARIO = """
import torch
from torch import nn
strategies = "{strategy}"

def ranks():
    return torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head = nn.Linear(3, 16), nn.Linear(16, 300_000)
    def forward(self, rows):
        several = ranks() > 1 or getattr(self, "_is_replica", False)
        weight = self.head.weight + 0
        if several and {skewed}:
            weight.register_hook(lambda gradient: torch.cat([gradient[:-1], gradient[-1:] + 1e-4]))
        return nn.functional.linear(self.first(rows).tanh(), weight, self.head.bias)

model = Net
hard_splits = False
def batches():
    return [(torch.randn(8, 3), torch.randint(300_000, (8,))) for _ in range(2)]
def step(model, batch, device):
    loss = nn.functional.cross_entropy(model(batch[0]), batch[1].to(device))
    loss.backward()
    weight = model.module.head.weight
    {afterwards}
    return loss.detach()
"""
KINDS = {
    "healthy": ("False", "pass"),
    "skewed": ("True", "pass"),
    # By an amount that depends on the wrapper, so the second step agrees only if the weights were put back.
    "moving": ("False", "weight.data.mul_(1 + len(model.device_ids) * ranks())"),
    "parted": ("False", "weight.grad[-1, -1] += 1e-6 * torch.distributed.get_rank()"),
}
FILES = {
    f"{strategy}_{kind}.py": SCENARIO.format(strategy=strategy, skewed=skewed, afterwards=afterwards)
    for strategy in ("dp", "ddp")
    for kind, (skewed, afterwards) in KINDS.items()
    if (strategy, kind) != ("dp", "parted")
}


@pytest.fixture(scope="module", params=["virtual", pytest.param("shared", marks=pytest.mark.gpu)])
def report(request, run_dpcheck, write_files):
    if request.param == "shared":
        request.getfixturevalue("real_gpu")
    files = {f"{name}.py": FILES[f"{name}.py"] for name in selected_names(request)}
    return run_dpcheck("run", write_files(files), "--devices", request.param, "--gpus", 2)


@pytest.mark.parametrize("name", sampled(["dp_healthy", "ddp_healthy", "dp_moving", "ddp_moving"], ["dp_moving"]))
def test_a_healthy_one_passes(report, name):
    assert report[name]["verdict"] == "consistent", report[name]["text"]


@pytest.mark.parametrize("name", sampled(["dp_skewed", "ddp_skewed"], ["dp_skewed"]))
def test_an_error_in_the_last_row_of_a_large_gradient_is_caught(report, name):
    assert report[name]["verdict"] == "inconsistent"
    assert "the gradient of `head.weight`" in report[name]["text"]


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["ddp_parted"])
def test_ranks_that_part_in_one_entry_are_caught(report, name):
    assert report.codes(name)[0] == "ranks-out-of-sync", report[name]["text"]
