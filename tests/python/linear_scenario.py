"""A sound scenario. Each test's own lines follow it, and replace the names that they define."""

import textwrap

BASE = """\
import torch
from torch import nn
def model():
    return nn.Linear(3, 2)
def batches():
    return [torch.randn(4, 3) for _ in range(2)]
"""


def variants(**lines):
    return {f"{name}.py": BASE + textwrap.dedent(text) for name, text in lines.items()}
