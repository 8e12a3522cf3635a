"""measure_overhead.py ROUNDS prints, as JSON lines, the seconds of a step on the CPU and on a virtual GPU.

The two are run in turns on one thread, and each is represented by its median.
"""

import copy
import json
import statistics
import sys
import time

from dpcheck import virtual_gpu

virtual_gpu.install(1)

import torch  # noqa: E402
from torch import nn  # noqa: E402

ROUNDS = int(sys.argv[1])


def seconds(model: nn.Module, x: torch.Tensor) -> float:
    start = time.process_time()
    model.zero_grad()
    output = model(x)
    (output[0] if isinstance(output, tuple) else output).square().mean().backward()
    return time.process_time() - start


def transformer(dropout: float) -> nn.Module:
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(256, 4, 1024, dropout, batch_first=True), 2)


torch.set_num_threads(1)
for name, model, x in (
    ("LSTM", nn.LSTM(128, 256, 2, batch_first=True), torch.randn(32, 50, 128)),
    ("GRU", nn.GRU(128, 256, 2, batch_first=True), torch.randn(32, 50, 128)),
    ("Transformer", transformer(0.0), torch.randn(16, 64, 256)),
    ("Transformer, dropout 0.1", transformer(0.1), torch.randn(16, 64, 256)),
    ("200 tiny layers", nn.Sequential(*(nn.Linear(4, 4) for _ in range(200))), torch.randn(4, 4)),
):
    sides = (model, x), (copy.deepcopy(model).cuda(), x.cuda())
    _warm_up, *rounds = ([seconds(*side) for side in sides] for _ in range(1 + ROUNDS))
    host, virtual = (statistics.median(column) for column in zip(*rounds, strict=True))
    print(json.dumps({"model": name, "cpu": host, "virtual": virtual}))
