"""The model is wholly a library's, so the user can only choose or convert it."""

import runpy
from pathlib import Path

import torch

stock = runpy.run_path(str(Path(__file__).parent / "_library/site-packages/stock.py"))


def model():
    return stock["Network"]()  # the fault


def batches():
    return [torch.randn(8, 6) for _ in range(2)]
