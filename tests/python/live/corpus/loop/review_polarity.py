"""Polarity of short reviews with an LSTM; batches are cut by hand."""

import os
import random

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

SEED = 13
VOCAB = 70
GLOBAL_BATCH = 8
EPOCHS = 3


def load_reviews(n):
    rng = random.Random(0)
    reviews = [[rng.randrange(1, VOCAB) for _ in range(rng.randint(3, 12))] for _ in range(n)]
    return [(torch.tensor(r), float(sum(w < VOCAB // 2 for w in r) * 2 > len(r))) for r in reviews]


def batches(reviews, epoch, rank, world):
    order = list(range(len(reviews)))
    random.shuffle(order)
    mine = order[rank::world]
    size = GLOBAL_BATCH // world
    for start in range(0, len(mine), size):
        texts, labels = zip(*(reviews[i] for i in mine[start : start + size]), strict=False)
        yield pad_sequence(texts, batch_first=True), torch.tensor([len(t) for t in texts]), torch.tensor(labels)


class Polarity(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCAB, 16, padding_idx=0)
        self.encoder = nn.LSTM(16, 16, batch_first=True, bidirectional=True)
        self.head = nn.Sequential(nn.Dropout(0.3), nn.Linear(32, 1))

    def forward(self, texts, lengths):
        packed = pack_padded_sequence(self.embedding(texts), lengths.cpu(), batch_first=True, enforce_sorted=False)
        _, (h, _) = self.encoder(packed)
        return self.head(torch.cat([h[0], h[1]], dim=1)).squeeze(1)


def main():
    rank, world, local = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
    torch.cuda.set_device(local)
    dist.init_process_group("nccl", rank=rank, world_size=world)
    random.seed(SEED + rank)
    torch.manual_seed(SEED + rank)

    reviews = load_reviews(40)
    model = nn.parallel.DistributedDataParallel(Polarity().cuda(), device_ids=[local])
    optimizer = torch.optim.RMSprop(model.parameters(), lr=3e-3)
    bce = nn.BCEWithLogitsLoss()

    for epoch in range(EPOCHS):
        for texts, lengths, labels in batches(reviews, epoch, rank, world):
            loss = bce(model(texts.cuda(), lengths), labels.cuda())
            model.zero_grad()
            loss.backward()
            optimizer.step()
        if rank == 0:
            print(f"epoch {epoch}, training loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
