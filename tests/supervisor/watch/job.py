"""job.py UPDATES [FAULT]: trains a packed LSTM, on ranks if it is given some. Each fault comes at update 40."""

import hashlib
import itertools
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader, Dataset

UPDATES, FAULT = int(sys.argv[1]), "".join(sys.argv[2:3])
RANK, WORLD = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
LATE = int(os.getenv("LATE", "40"))
ROWS, WORDS = 8, 50
BAD_ROW = (LATE * ROWS + 5) * WORLD + WORLD - 1  # row 5 of the last rank's batch
torch.cuda.set_device(int(os.getenv("LOCAL_RANK", "0")))
if WORLD > 1:
    dist.init_process_group("nccl")


class Sentences(Dataset):
    def __len__(self):
        return UPDATES * ROWS * WORLD

    def __getitem__(self, index):
        fault = FAULT if index == BAD_ROW else ""
        if fault == "unreadable":
            raise OSError("the file is cut short")
        words = (torch.arange(int(os.getenv("LONG", "20000")) if fault == "long" else 3 + index % 5) * index) % WORDS
        words[1] += 1000 * (fault == "index")
        return words, float("nan" if fault == "nan" else index % 2)


def collate(rows):
    words, targets = zip(*rows, strict=True)
    return pad_sequence(words, batch_first=True), torch.tensor([len(one) for one in words]), torch.tensor(targets)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.head = nn.Embedding(WORDS, 256), nn.LSTM(256, 16), nn.Linear(16, 1)

    def forward(self, words, lengths):
        vectors = nn.functional.dropout(self.embed(words), 0.1)  # index
        packed = pack_padded_sequence(vectors, lengths, batch_first=True, enforce_sorted=False)
        return self.head(self.rnn(packed)[1][0][-1]).squeeze(1)


torch.manual_seed(0)
net = Net().cuda()
model = nn.parallel.DistributedDataParallel(net) if WORLD > 1 else net
optimizer = torch.optim.Adam(model.parameters())
data, kept = Sentences(), []
loader = DataLoader(data, ROWS, sampler=range(RANK, len(data), WORLD), collate_fn=collate)


def batches():
    """With AHEAD=4 it takes four at a time, as Trainer does."""
    rest = iter(loader)
    while group := list(itertools.islice(rest, int(os.getenv("AHEAD", "1")))):
        yield from group


for update, (words, lengths, targets) in enumerate(batches()):
    is_late, is_last = update == LATE, RANK == WORLD - 1
    if FAULT == "slow" and is_last:
        time.sleep(0.05)
    if FAULT == "sleep" and is_late and is_last:
        time.sleep(600)  # sleep
    if FAULT == "busy" and is_late and is_last:
        until = time.monotonic() + 12
        while time.monotonic() < until:
            pass
    if FAULT == "parting" and is_late and is_last:
        dist.broadcast(torch.zeros(3).cuda(), 0)  # parting
    if FAULT == "code" and update == 3:
        torch.zeros(2).cuda() @ torch.zeros(3).cuda()  # code
    if FAULT == "caught" and update == 3:
        try:
            torch.zeros(2).cuda() @ torch.zeros(3).cuda()
        except RuntimeError:
            sys.exit(1)
    if FAULT == "leak":
        kept.append(torch.empty(1 << 16).cuda())
    loss = (model(words.cuda(), lengths) - targets.cuda()).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if FAULT == "drift" and is_late and is_last:
        net.head.bias.data += 1
    if update == 0:
        print("training", flush=True)
if RANK == 0:
    print(hashlib.sha256(repr([one.tolist() for one in net.parameters()]).encode()).hexdigest())
sys.exit(7 * (FAULT == "status"))
