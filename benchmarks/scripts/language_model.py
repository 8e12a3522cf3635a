"""A pretraining loop with no loader: drawn windows of tokens, accumulation, autocast, a schedule and checkpoints."""

import math
import os
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.functional import cross_entropy

UPDATES, PARTS, LENGTH, WORDS = 200, 4, 32, 256


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(WORDS, 64), nn.Embedding(LENGTH, 64)
        layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True, norm_first=True)
        self.layers = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)

    def forward(self, tokens):
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH, device=tokens.device)
        return self.layers(self.words(tokens) + self.places.weight, mask, is_causal=True) @ self.words.weight.T


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)
text = torch.randint(WORDS, (100_000,))
model = nn.parallel.DistributedDataParallel(Decoder().cuda())
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.55 + 0.45 * math.cos(math.pi * step / UPDATES))
torch.manual_seed(1 + dist.get_rank())
parts = PARTS // dist.get_world_size()
for step in range(1, UPDATES + 1):
    for part in range(parts):
        starts = torch.randint(len(text) - LENGTH - 1, (4,))
        rows = torch.stack([text[start : start + LENGTH + 1] for start in starts]).cuda()
        with nullcontext() if part == parts - 1 else model.no_sync():
            with torch.autocast("cuda", torch.bfloat16):
                loss = cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())
            (loss / parts).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()
    if step % 100 == 0 and dist.get_rank() == 0:
        torch.save({"model": model.module.state_dict(), "optimizer": optimizer.state_dict()}, "checkpoint.pt")
dist.destroy_process_group()
