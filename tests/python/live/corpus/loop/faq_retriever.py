"""Dual encoder that matches questions with their answers."""

import argparse
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader, Dataset
from torch.utils.data.distributed import DistributedSampler


class Pairs(Dataset):
    def __init__(self, size, vocab):
        g = torch.Generator().manual_seed(1)
        self.answers = [
            torch.randint(1, vocab, (int(n),), generator=g) for n in torch.randint(5, 12, (size,), generator=g)
        ]

    def __len__(self):
        return len(self.answers)

    def __getitem__(self, i):
        return self.answers[i][::2], self.answers[i]


def collate(pairs):
    return [pad_sequence(side, batch_first=True) for side in zip(*pairs, strict=False)]


class DualEncoder(nn.Module):
    def __init__(self, vocab, dim):
        super().__init__()
        self.embed = nn.Embedding(vocab, dim, padding_idx=0)
        self.question = nn.GRU(dim, dim, batch_first=True)
        self.answer = nn.GRU(dim, dim, batch_first=True)

    def encode(self, gru, tokens):
        lengths = tokens.ne(0).sum(1).cpu()
        _, last = gru(pack_padded_sequence(self.embed(tokens), lengths, batch_first=True, enforce_sorted=False))
        return F.normalize(last[-1], dim=-1)

    def forward(self, questions, answers):
        return self.encode(self.question, questions), self.encode(self.answer, answers)


def ranking_loss(q, a, temperature):
    scores = q @ a.t() / temperature
    return F.cross_entropy(scores, torch.arange(len(q), device=q.device))


parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--temperature", type=float, default=0.1)
args = parser.parse_args()

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group(backend="nccl")
torch.manual_seed(1)

pairs = Pairs(32, vocab=80)
loader = DataLoader(pairs, args.batch_size, sampler=DistributedSampler(pairs), collate_fn=collate, drop_last=True)
model = nn.parallel.DistributedDataParallel(DualEncoder(80, 24).to(device), device_ids=[device.index])
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

for epoch in range(args.epochs):
    loader.sampler.set_epoch(epoch)
    for step, (questions, answers) in enumerate(loader):
        q, a = model(questions.to(device), answers.to(device))
        loss = ranking_loss(q, a, args.temperature)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0 and step % 2 == 0:
            print(f"epoch {epoch} step {step} loss {loss.item():.4f}")
dist.destroy_process_group()
