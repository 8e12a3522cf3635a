"""Next-event model for log streams, with state carried between chunks."""

import torch
import torch.nn.functional as F
from torch import nn


class NextEvent(nn.Module):
    def __init__(self):
        super().__init__()
        self.events = nn.Embedding(15, 5)
        self.lstm = nn.LSTM(5, 7, num_layers=2, batch_first=True)
        self.out = nn.Linear(7, 15)

    def forward(self, events, memory):
        states, memory = self.lstm(self.events(events), memory)
        return self.out(states), [part.transpose(0, 1) for part in memory]


def model():
    return NextEvent()


def batches():
    return torch.randint(15, (6, 15)).split(5, dim=1)


def step(model, batch, device, carried):
    events = batch.to(device)
    memory = carried.get("memory") or tuple(torch.zeros(2, len(events), 7, device=device) for _ in "hc")
    logits, memory = model(events[:, :-1], memory)
    carried["memory"] = tuple(part.detach().transpose(0, 1).contiguous() for part in memory)
    return F.cross_entropy(logits.transpose(1, 2), events[:, 1:])
