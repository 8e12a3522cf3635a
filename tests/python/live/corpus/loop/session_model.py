"""Predict the last item of a browsing session from the items before it."""

import os
import random

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence

ITEMS = 30
BATCH = 4
EPOCHS = 2


def read_sessions(n):
    rng = random.Random(8)
    return [torch.tensor([rng.randrange(1, ITEMS) for _ in range(rng.randint(4, 10))]) for _ in range(n)]


def collate(sessions):
    history = pad_sequence([s[:-1] for s in sessions], batch_first=True)
    return history, torch.tensor([len(s) - 1 for s in sessions]), torch.stack([s[-1] for s in sessions])


class NextItem(nn.Module):
    def __init__(self, dim=20):
        super().__init__()
        self.items = nn.Embedding(ITEMS, dim)
        self.gru = nn.GRU(dim, dim, batch_first=True)

    def forward(self, history, lengths):
        packed = pack_padded_sequence(self.items(history), lengths.cpu(), batch_first=True, enforce_sorted=False)
        return self.gru(packed)[1][0] @ self.items.weight.t()


def main():
    dist.init_process_group("nccl")
    rank, world, gpu = dist.get_rank(), dist.get_world_size(), int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(gpu)
    torch.manual_seed(8 + rank)

    sessions = read_sessions(28)
    model = nn.parallel.DistributedDataParallel(NextItem().cuda(), device_ids=[gpu])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    for epoch in range(EPOCHS):
        random.Random(epoch).shuffle(sessions)
        batches = [collate(sessions[i : i + BATCH]) for i in range(0, len(sessions), BATCH)]
        with model.join(divide_by_initial_world_size=False):
            for history, lengths, target in batches[rank::world]:
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(history.cuda(), lengths), target.cuda())
                loss.backward()
                optimizer.step()
        if rank == 0:
            print(f"epoch {epoch}: last training loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
