"""Next-event model for service logs, read as a stream."""

import itertools
import os
import random

import torch
import torch.distributed as dist
import torch.nn as nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader, IterableDataset

EVENTS = 25
BATCH = 4
MAX_TOKENS = 70


class Traces(IterableDataset):
    def __init__(self, count):
        rng = random.Random(77)
        self.traces = [[rng.randrange(1, EVENTS) for _ in range(rng.randint(4, 14))] for _ in range(count)]
        self.rng = random.Random(0)

    def __iter__(self):
        shuffled = self.rng.sample(self.traces, len(self.traces))
        return map(torch.tensor, itertools.islice(shuffled, dist.get_rank(), None, dist.get_world_size()))


class EventModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Sequential(nn.Embedding(EVENTS, 16), nn.Dropout(0.2))
        self.rnn = nn.RNN(16, 32, batch_first=True)
        self.out = nn.Linear(32, EVENTS)

    def forward(self, events):
        packed = pack_padded_sequence(
            self.embed(events), events.ne(0).sum(1).cpu(), batch_first=True, enforce_sorted=False
        )
        hidden, _ = nn.utils.rnn.pad_packed_sequence(self.rnn(packed)[0], batch_first=True, total_length=events.size(1))
        return self.out(hidden)


def collate(traces):
    return pad_sequence([t[:-1] for t in traces], batch_first=True), pad_sequence(
        [t[1:] for t in traces], batch_first=True
    )


def main():
    local_rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl")
    torch.manual_seed(77)

    loader = DataLoader(Traces(40), batch_size=BATCH, collate_fn=collate)
    model = nn.parallel.DistributedDataParallel(EventModel().cuda(), device_ids=[local_rank])
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.05)
    criterion = nn.CrossEntropyLoss(ignore_index=0, reduction="sum")

    for epoch in range(2):
        for events, following in loader:
            tokens = following.count_nonzero().cuda()
            dist.all_reduce(tokens)
            if tokens > MAX_TOKENS:
                continue
            loss = criterion(model(events.cuda()).transpose(1, 2), following.cuda())
            optimizer.zero_grad()
            loss.backward()
            for p in model.parameters():
                p.grad.mul_(dist.get_world_size() / tokens)
            optimizer.step()
            total = loss.detach().clone()
            dist.all_reduce(total)
            if dist.get_rank() == 0:
                print(f"epoch {epoch}: {total / tokens:.4f} nats for each event")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
