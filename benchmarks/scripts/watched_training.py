"""watched_training.py MODEL UPDATES: prints the loop's time, a digest of the weights, and how its host memory grew."""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import DataLoader, TensorDataset

UPDATES = int(sys.argv[2])


class Packed(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.rnn, self.head = nn.Embedding(1000, 64), nn.LSTM(64, 128), nn.Linear(128, 1000)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        lengths = torch.arange(len(words)) % 20 + 12
        packed = pack_padded_sequence(self.embed(words), lengths, batch_first=True, enforce_sorted=False)
        return nn.functional.cross_entropy(self.head(self.rnn(packed)[1][0][0]), words[:, -1])


def lstm() -> tuple:
    model = Packed().cuda()
    return model, model, torch.randint(1000, (32 * UPDATES, 32)), 32


def gpt2() -> tuple:
    from transformers import GPT2Config, GPT2LMHeadModel

    dist.init_process_group("nccl")
    model = nn.parallel.DistributedDataParallel(GPT2LMHeadModel(GPT2Config(use_cache=False)).cuda())
    return model, lambda words: model(words, labels=words).loss, torch.randint(50_000, (8 * UPDATES, 512)), 8


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
model, loss_of, rows, batch_size = globals()[sys.argv[1]]()
optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
for update, (words,) in enumerate(DataLoader(TensorDataset(rows), batch_size, shuffle=True)):
    if update == UPDATES // 10:
        torch.cuda.synchronize()
        began, resident = time.perf_counter(), resident_bytes()
    loss_of(words.cuda()).backward()
    optimizer.step()
    optimizer.zero_grad()
torch.cuda.synchronize()
figures = {"seconds": time.perf_counter() - began, "growth": resident_bytes() - resident}
weights = torch.cat([one.detach().flatten() for one in model.parameters()]).cpu().numpy()
print(json.dumps({**figures, "weights": hashlib.sha256(weights).hexdigest()}))
