"""Part-of-speech tagging with a bidirectional LSTM."""

import os
import random

import torch
import torch.distributed as dist
import torch.nn as nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader, DistributedSampler

VOCAB, TAGS, HIDDEN = 60, 7, 24
BATCH_SIZE = 4
EPOCHS = 2


def make_corpus(n):
    rng = random.Random(11)
    sentences = [torch.tensor([rng.randrange(1, VOCAB) for _ in range(rng.randint(2, 14))]) for _ in range(n)]
    return [(words, words % TAGS) for words in sentences]


def collate(rows):
    words, tags = zip(*rows, strict=False)
    lengths = torch.tensor([len(w) for w in words])
    return pad_sequence(words, batch_first=True), lengths, pad_sequence(tags, batch_first=True, padding_value=-100)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 16, padding_idx=0)
        self.lstm = nn.LSTM(16, HIDDEN, batch_first=True, bidirectional=True)
        self.drop = nn.Dropout(0.1)
        self.out = nn.Linear(2 * HIDDEN, TAGS)

    def forward(self, words, lengths):
        packed = pack_padded_sequence(self.embed(words), lengths.cpu(), batch_first=True, enforce_sorted=False)
        states, _ = pad_packed_sequence(self.lstm(packed)[0], batch_first=True, total_length=words.size(1))
        return self.out(self.drop(states))


def main():
    dist.init_process_group("nccl")
    local_rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local_rank)
    torch.manual_seed(0)

    corpus = make_corpus(32)
    sampler = DistributedSampler(corpus)
    loader = DataLoader(corpus, batch_size=BATCH_SIZE, sampler=sampler, collate_fn=collate)
    model = DDP(Tagger().cuda(), device_ids=[local_rank])
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    criterion = nn.CrossEntropyLoss(ignore_index=-100, reduction="sum")

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for words, lengths, tags in loader:
            logits = model(words.cuda(), lengths)
            loss = criterion(logits.flatten(0, 1), tags.cuda().flatten())
            tokens = lengths.sum().cuda()
            dist.all_reduce(tokens)
            loss = loss * dist.get_world_size() / tokens
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: last training loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
