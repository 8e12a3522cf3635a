"""One forward that returns a summed loss in training, and at the same place each row's states when it decodes."""

import sys

import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 8), nn.Linear(8, 20)

    def forward(self, task, words):
        states = self.embed(words).tanh()
        if task == "encode":
            return states, None
        if task == "decode":
            return None, states.transpose(0, 1)[-1:]
        return nn.functional.cross_entropy(self.head(states).mT, words, reduction="sum"), None


torch.manual_seed(0)
model = nn.DataParallel(Tagger().cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for words in torch.randint(20, (3, 6, 5)).cuda():
    optimizer.zero_grad()
    model("loss", words)[0].sum().backward()
    optimizer.step()
with torch.no_grad():
    model("loss", words)
    model("encode", words)
    if len(sys.argv) > 1:
        model("decode", words)
