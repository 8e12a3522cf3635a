"""Small scenarios."""

HEALTHY = "model: {kind: tagger, cell: rnn, layers: 1, hidden: 8}\ndata: {batches: 2}\n"
FAULTY = "model: {kind: tagger, cell: rnn, layers: 1, hidden: 8, total_length: false}\ndata: {batches: 2}\n"
LINEAR = """\
import torch
strategies = "ddp"
hard_splits = False
def model():
    return torch.nn.Linear(3, 2)
def batches():
    return [torch.randn(4, 3)]
"""
BUILT_IN = {"healthy.yaml": HEALTHY, "faulty.yaml": FAULTY}
MIXED = {**BUILT_IN, "linear.py": LINEAR}
