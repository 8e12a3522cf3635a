"""A small error that only several GPUs have is caught, and the same model without it passes."""

import pytest

SCENARIO = """
import torch
from torch import nn
strategies = "{strategy}"

class Skew(torch.autograd.Function):
    @staticmethod
    def forward(context, weight, factor):
        context.factor = factor
        return weight.clone()
    @staticmethod
    def backward(context, gradient):
        return gradient * context.factor, None

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = nn.LSTM(3, 8, 2, batch_first=True), nn.Linear(8, 4)
    def forward(self, frames):
        ranks = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
        several = ranks > 1 or getattr(self, "_is_replica", False)
        skewed = several and {when}
        weight = Skew.apply(self.head.weight, 1.01 if skewed else 1.0)
        return nn.functional.linear(self.encoder(frames)[0][:, -1], weight, self.head.bias)

model = Net
def batches():
    return [(torch.randn(8, 6, 3), torch.randint(4, (8,))) for _ in range(2)]
def step(model, batch, device):
    return nn.functional.cross_entropy(model(batch[0]), batch[1].to(device))
"""
STRATEGIES = ["dp", "ddp"]
WHEN = {"always": True, "never": False, "float32": "frames.dtype == torch.float32"}


@pytest.fixture(scope="module")
def report(check_files):
    return check_files(
        {
            f"{one}_{name}.py": SCENARIO.format(strategy=one, when=when)
            for one in STRATEGIES
            for name, when in WHEN.items()
        }
    )


@pytest.mark.parametrize("when", ["always", "float32"])
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_one_percent_in_one_gradient_is_caught(report, strategy, when):
    scenario = report[f"{strategy}_{when}"]
    assert report.statuses(scenario["name"]) == {"single": "ok", strategy: "failed"}, scenario["text"]
    assert scenario["verdict"] == "inconsistent"
    assert "the gradient of `head.weight`" in scenario["text"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_without_it_the_model_passes(report, strategy):
    assert report[f"{strategy}_never"]["passed"], report[f"{strategy}_never"]["text"]
