"""`memory-growth` names what keeps the history, and is quiet about whatever levels off."""

import pytest

TEMPLATE = """
import collections
import torch
from torch import nn

class Meter:
    total = 0

    def update(self, value):
        self.total = self.total + value

log, meter, queue, cache = [], Meter(), collections.deque(maxlen=10_000), {{}}

class Net(nn.Linear):
    def __init__(self):
        super().__init__(4, 64)
        self.seen = []

    def forward(self, rows):
        out = super().forward(rows)
        {forward}
        return out

def model():
    return Net()

def batches():
    return [torch.randn(rows, 4) for rows in (4, 8, 16, 32)]

def step(model, batch, device, state):
    out = model(batch.to(device))
    loss = out.square().mean()
    {step}
    return loss
"""
LEAKS = {
    "attribute": ("self.seen", {"forward": "self.seen.append(out.detach())"}),
    "running_total": ("state['total']", {"step": "state['total'] = state.get('total', 0) + loss"}),
    "meter": ("meter", {"step": "meter.update(loss)"}),
}
LEVEL = {
    "log_of_scalars": "log.append(loss.detach())",
    "last_output": "state['last'] = out",
    "queue_with_limit": "queue.append(out.detach())",
    "list_with_limit": "log[:] = [*log, out.detach()][-40:]",
    "cache_by_size": "cache.setdefault(len(batch), torch.ones(len(batch), 4096, device=device))",
    "regular_reset": "state['sum'] = loss if len(batch) == 32 else state.get('sum', 0) + loss",
}


def text(forward="", step=""):
    return TEMPLATE.format(forward=forward, step=step)


@pytest.fixture(scope="module")
def report(check_files):
    files = {f"{name}.py": text(**lines) for name, (_, lines) in LEAKS.items()}
    return check_files(files | {f"{name}.py": text(step=line) for name, line in LEVEL.items()}, "--strategy", "dp")


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_named_with_its_line(report, name):
    subject, lines = LEAKS[name]
    finding = report[name]["findings"][0]
    assert (finding["code"], finding["subject"], finding["confirmed"]) == ("memory-growth", subject, True)
    assert (report.folder / f"{name}.py").read_text().splitlines()[finding["line"] - 1].strip() in lines.values()


@pytest.mark.parametrize("name", LEVEL)
def test_what_levels_off_is_no_finding(report, name):
    assert report[name]["verdict"] == "consistent", report[name]["text"]
