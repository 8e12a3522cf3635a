"""Importing torch's compiler takes seconds, so a worker does it only for a scenario that needs it."""

SCENARIO = """
import sys, torch
from torch.utils.checkpoint import checkpoint
{imports}
def model():
    return torch.nn.Linear(3, 2)
def batches():
    return [torch.randn(4, 3)]
def step(model, batch, device):
    loss = checkpoint(torch.square, model(batch), use_reentrant=True).mean()
    assert ("torch._dynamo" in sys.modules) == {loaded}
    return loss
"""


def test_ddp_and_checkpoints_do_without_it_and_its_first_user_loads_it_for_the_rest(check_files):
    files = {
        "a_without.py": SCENARIO.format(imports="", loaded=False),
        "b_with.py": SCENARIO.format(imports="import torch._dynamo", loaded=True),
        "c_after.py": SCENARIO.format(imports="", loaded=True),
    }
    report = check_files(files, "-j", 1)
    assert report.status == 0, report
