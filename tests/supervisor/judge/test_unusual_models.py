"""Sound models that strain the tolerances or the adapter, and faults that invite a wrong name."""

import pytest

COMMON = """
import dataclasses, torch, torch.distributed as dist, torch.nn.functional as F
from torch import nn
def model():
    return nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.3), nn.ReLU(), nn.Linear(8, 3))
def batches():
    return [(torch.randn(rows, 6), torch.randint(3, (rows,))) for rows in (8, 4)]
def loss_of(model, batch, device):
    return F.cross_entropy(model(*batch[:-1]), batch[-1].to(device))
step = loss_of
"""
SCALED = """
def step(model, batch, device):
    scaler, optimiser = torch.amp.GradScaler(device.type, init_scale=128.0), torch.optim.SGD(model.parameters(), 0.1)
    with torch.autocast(device.type, torch.float16):
        loss = loss_of(model, batch, device)
    scaler.scale(loss).backward()
    scaler.step(optimiser)
    scaler.update()
    return loss.detach()
"""
SOUND = {
    "scaled": SCALED,
    "autocast_without_float64": """
def step(model, batch, device):
    assert batch[0].dtype == torch.float32
    with torch.autocast(device.type, torch.float16):
        return loss_of(model, batch, device)
""",
    "scripted": "eager = model\nmodel = lambda: torch.jit.script(eager())",
    "counting": """
class Counting(nn.Linear):
    def __init__(self):
        super().__init__(6, 3)
        self.register_buffer("calls", torch.zeros(()))
    def forward(self, rows):
        self.calls += 1
        return super().forward(rows)
model = Counting
""",
}
FAULTY = {
    "tensor-left-on-cpu": """
strategies = "ddp"
def step(model, batch, device):
    dist.all_reduce(torch.ones(1))
    return loss_of(model, batch, device)
""",
    "shard-padded-length": """
class Pooled(nn.Linear):
    def forward(self, frames, lengths):
        width = max(lengths.tolist())
        present = torch.arange(width, device=frames.device) < lengths[:, None]
        return (super().forward(frames[:, :width]) * present[..., None]).mean(1)
model = lambda: Pooled(4, 3)
batches = [(torch.randn(8, 9, 4), torch.tensor([9, 3, 4, 2, 5, 3, 6, 2]), torch.randint(3, (8,)))]
""",
    "unsplit-input": """
strategies = "dp"
class Ragged(nn.Linear):
    def forward(self, rows):
        return torch.stack([F.linear(row, self.weight, self.bias).mean(0) for row in rows])
model = lambda: Ragged(4, 3)
batches = [([torch.randn(length, 4) for length in (5, 3, 4, 6, 2, 7, 3, 4)], torch.randint(3, (8,)))]
""",
}


@pytest.fixture(scope="module")
def report(check_files):
    faulty = {f"fault{place}": text for place, text in enumerate(FAULTY.values())}
    return check_files({f"{name}.py": COMMON + text for name, text in (SOUND | faulty).items()})


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_model_passes(report, name):
    assert report[name]["verdict"] == "consistent", report[name]["text"]
    assert report[name]["not_checked"] == []


def test_a_gradient_scaler_runs_in_float64(report):
    assert not any("float64 cannot" in note for note in report["scaled"]["notes"])


@pytest.mark.parametrize(("place", "code"), list(enumerate(FAULTY)))
def test_a_fault_gets_its_one_name(report, place, code):
    assert report.codes(f"fault{place}") == [code], report[f"fault{place}"]["text"]


def test_sound_models_pass_on_a_shared_card(real_gpu, write_files, run_dpcheck):
    folder = write_files({f"{name}.py": COMMON + text for name, text in SOUND.items()})
    shared = run_dpcheck("run", folder, "--devices", "shared", "--gpus", 2, "--jobs", len(SOUND))
    assert shared.status == 0, shared
