"""From a script or a notebook: `python in_a_script.py`."""

import torch

import dpcheck

model = torch.nn.Sequential(torch.nn.Linear(10, 32), torch.nn.BatchNorm1d(32), torch.nn.Linear(32, 2))
result = dpcheck.check(model, [torch.randn(8, 10), torch.randn(8, 10)], gpus=2)
print(result)
