"""A pass names the smallest error that would have shown. One of that size is then planted, and must show."""

import pytest

SCENARIO = """
import torch
from torch import nn
strategies = "dp"
accept = {accept}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.head = nn.Linear(6, 16), nn.BatchNorm1d(16), nn.Linear(16, 4)
    def forward(self, rows):
        skew = {error} if getattr(self, "_is_replica", False) else 0
        weight = self.head.weight * (1 + skew) - self.head.weight.detach() * skew
        hidden = self.first(rows).tanh()
        scores = nn.functional.linear({hidden}, weight, self.head.bias)
        return {output}

model = Net
def batches():
    return [(torch.randn(8, 6), torch.randint(3, (8,))) for _ in range(2)]
def step(model, batch, device):
    with torch.autocast("cuda", enabled={half}):
        scores = model(batch[0].to(device))
        return nn.functional.cross_entropy(scores, batch[1].to(device)) if scores.requires_grad else None
"""
PLAIN = {"accept": [], "hidden": "hidden", "output": "scores", "half": False}
MASKED = "masked_fill(torch.arange(4, device=rows.device) == 3, -1e9)"
KINDS = {
    "plain": {},
    "accepted_norm": {"accept": ["rows-interact:norm"], "hidden": "self.norm(hidden)"},
    "masked": {"output": f"scores.{MASKED}"},
    "masked_evaluation": {"output": f"(scores.detach() * (1 + skew)).{MASKED}"},
    "half_precision": {"half": True},
    "random_branch": {"hidden": "hidden.sin() if torch.rand(()) < 0.3 else hidden"},
}


def files(error_of):
    return {f"{kind}.py": SCENARIO.format(**PLAIN | own, error=error_of(kind)) for kind, own in KINDS.items()}


@pytest.fixture(scope="module")
def reports(check_files):
    healthy = check_files(files(lambda kind: 0))
    # The claim is printed with one digit, and is itself the bound.
    return healthy, check_files(files(lambda kind: 1.5 * healthy[kind]["coverage"]["smallest_error"]))


@pytest.mark.parametrize("kind", KINDS)
def test_an_error_of_the_claimed_size_is_caught(reports, kind):
    healthy, planted = (report[kind] for report in reports)
    assert (healthy["passed"], 0 < healthy["coverage"]["smallest_error"] < 1e-4) == (True, True), healthy["text"]
    assert not planted["passed"], planted["text"]
