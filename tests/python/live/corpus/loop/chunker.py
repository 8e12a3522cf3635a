"""Phrase chunking with a stacked LSTM and gradient accumulation."""

import contextlib
import os
import random

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader, DistributedSampler

WORDS, LABELS = 50, 5
MICRO_BATCH = 2
ACCUMULATE = 3
EPOCHS = 3


def read_sentences(n):
    rng = random.Random(2)
    return [torch.tensor(rng.choices(range(1, WORDS), k=rng.randint(3, 16))) for _ in range(n)]


def collate(sentences):
    labels = [(s + s.roll(1)) % LABELS for s in sentences]
    return pad_sequence(sentences, batch_first=True), pad_sequence(labels, batch_first=True, padding_value=-1)


class Chunker(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, 16, padding_idx=0)
        self.lstm = nn.LSTM(16, 24, num_layers=2, dropout=0.2, batch_first=True)
        self.out = nn.Linear(24, LABELS)

    def forward(self, words):
        lengths = words.ne(0).sum(1).cpu()
        packed, _ = self.lstm(pack_padded_sequence(self.embed(words), lengths, batch_first=True, enforce_sorted=False))
        return self.out(pad_packed_sequence(packed, batch_first=True, total_length=words.size(1))[0])


def main():
    local_rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl")
    torch.manual_seed(2)

    sentences = read_sentences(32)
    sampler = DistributedSampler(sentences)
    loader = DataLoader(sentences, MICRO_BATCH, sampler=sampler, collate_fn=collate)
    model = nn.parallel.DistributedDataParallel(Chunker().cuda(), device_ids=[local_rank])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        batches = list(loader)
        for start in range(0, len(batches), ACCUMULATE):
            window = batches[start : start + ACCUMULATE]
            tokens = sum((labels >= 0).sum() for _, labels in window).cuda()
            dist.all_reduce(tokens)
            for i, (words, labels) in enumerate(window, 1):
                with model.no_sync() if i < len(window) else contextlib.nullcontext():
                    logits = model(words.cuda()).transpose(1, 2)
                    loss = F.cross_entropy(logits, labels.cuda(), ignore_index=-1, reduction="sum")
                    (loss * dist.get_world_size() / tokens).backward()
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            optimizer.step()
            optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: gradient norm {norm.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
