"""Encoder-decoder transliteration on all visible GPUs."""

import random

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader

PAD, START, LETTERS = 0, 1, 22
HIDDEN = 24


def word_pairs(n, seed):
    rng = random.Random(seed)
    words = [[rng.randrange(2, LETTERS) for _ in range(rng.randint(2, 9))] for _ in range(n)]
    return [(torch.tensor(w), torch.tensor([START] + [2 + (c * 3) % (LETTERS - 2) for c in w])) for w in words]


def collate(pairs):
    source, target = zip(*pairs, strict=False)
    return pad_sequence(source, batch_first=True), pad_sequence(target, batch_first=True)


class Seq2Seq(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(LETTERS, HIDDEN, padding_idx=PAD)
        self.encoder = nn.LSTM(HIDDEN, HIDDEN, batch_first=True)
        self.decoder = nn.LSTM(HIDDEN, HIDDEN, batch_first=True)
        self.generator = nn.Linear(HIDDEN, LETTERS)

    def forward(self, source, target):
        lengths = source.ne(PAD).sum(1).cpu()
        _, state = self.encoder(
            pack_padded_sequence(self.embed(source), lengths, batch_first=True, enforce_sorted=False)
        )
        logits = self.generator(self.decoder(self.embed(target[:, :-1]), state)[0])
        gold = target[:, 1:]
        losses = F.cross_entropy(logits.transpose(1, 2), gold, ignore_index=PAD, reduction="none")
        return losses.sum().view(1), gold.ne(PAD).sum().view(1)


@torch.no_grad()
def perplexity(model, loader):
    model.eval()
    results = [model(source.cuda(), target.cuda()) for source, target in loader]
    return torch.exp(sum(loss.sum() for loss, _ in results) / sum(count.sum() for _, count in results)).item()


torch.manual_seed(4)
train_loader = DataLoader(word_pairs(29, seed=0), batch_size=8, shuffle=True, collate_fn=collate)
dev_loader = DataLoader(word_pairs(11, seed=1), batch_size=8, collate_fn=collate)
model = nn.DataParallel(Seq2Seq().cuda())
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

best = float("inf")
for epoch in range(1, 3):
    model.train()
    for source, target in train_loader:
        sums, counts = model(source.cuda(), target.cuda())
        optimizer.zero_grad()
        (sums.sum() / counts.sum()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    dev = perplexity(model, dev_loader)
    print(f"epoch {epoch}: dev perplexity {dev:.3f}")
    if dev < best:
        best = dev
        torch.save(model.module.state_dict(), "transliterate.pt")
