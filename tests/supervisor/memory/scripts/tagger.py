"""tagger.py [MANNER]: 4,000 sentences of 8 to 15 words. With `long`, sentence 2,001 has 3,000."""

import collections
import itertools
import sys

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

MANNER = sys.argv[1:]
TAGS = 8192
sentences = [torch.ones(3000 if "long" in MANNER and row == 2001 else 8 + row % 8).long() for row in range(4000)]
loader = DataLoader(sentences, 16, shuffle="shuffle" in MANNER, collate_fn=lambda rows: pad_sequence(rows, True))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(100, 64), nn.Linear(64, TAGS)

    def forward(self, words):
        scores = self.head(self.embed(words))  # scores
        return scores[scores.amax(-1) > 0] if "select" in MANNER else scores


def batches():
    """With `ahead` it takes four at a time, as Trainer does."""
    rest = iter(loader)
    while group := list(itertools.islice(rest, 4 if "ahead" in MANNER else 1)):
        yield from itertools.cycle(group) if "cycle" in MANNER else group


model = Tagger().cuda()
optimizer = torch.optim.Adam(model.parameters())
kept = collections.deque(maxlen=20) if "queue" in MANNER else []
for _ in range(2):
    if "epoch" in MANNER:
        kept = []
    for step, words in enumerate(batches()):
        scores = model(words.cuda())
        optimizer.zero_grad()
        scores.log_softmax(-1).mean().backward()
        optimizer.step()
        if {"epoch", "job", "queue", "window"} & {*MANNER}:
            kept.append(scores.detach())  # keeps
        if "window" in MANNER and step % 25 == 0:
            kept.clear()
    torch.save(model.state_dict(), "model.pt")
