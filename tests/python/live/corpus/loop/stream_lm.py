"""Causal transformer trained on a stream of fixed-length token blocks."""

import os
import random

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

VOCAB, BLOCK, WIDTH = 40, 12, 32
BATCH_SIZE = 4
EPOCHS = 2


class BlockStream(IterableDataset):
    def __init__(self, tokens):
        self.tokens = tokens
        self.epoch = 0

    def __iter__(self):
        starts = list(range(0, len(self.tokens) - BLOCK, BLOCK))
        random.Random(self.epoch).shuffle(starts)
        worker = get_worker_info()
        if worker is not None:
            starts = starts[worker.id :: worker.num_workers]
        for start in starts:
            yield self.tokens[start : start + BLOCK], self.tokens[start + 1 : start + BLOCK + 1]


class TinyLM(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(VOCAB, WIDTH)
        self.positions = nn.Parameter(torch.zeros(BLOCK, WIDTH))
        self.block = nn.TransformerEncoderLayer(WIDTH, 4, 64, dropout=0.1, batch_first=True, norm_first=True)
        self.head = nn.Linear(WIDTH, VOCAB)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(1), device=x.device)
        return self.head(self.block(self.tokens(x) + self.positions, src_mask=mask, is_causal=True))


def main():
    dist.init_process_group("nccl")
    local_rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local_rank)
    torch.manual_seed(100 + dist.get_rank())

    text = torch.randint(VOCAB, (24 * BLOCK + 1,), generator=torch.Generator().manual_seed(9))
    stream = BlockStream(text)
    loader = DataLoader(stream, batch_size=BATCH_SIZE)
    model = nn.parallel.DistributedDataParallel(TinyLM().cuda(), device_ids=[local_rank])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, betas=(0.9, 0.95))

    for epoch in range(EPOCHS):
        stream.epoch = epoch
        for x, y in loader:
            loss = F.cross_entropy(model(x.cuda()).transpose(1, 2), y.cuda())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
