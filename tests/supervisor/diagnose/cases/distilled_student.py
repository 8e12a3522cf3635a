"""Student network trained on a teacher's softened predictions."""

import torch
import torch.nn.functional as F
from torch import nn


class Student(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(5, 9), nn.SiLU(), nn.Linear(9, 4))

    def forward(self, x, temperature):
        return (self.net(x) / temperature).log_softmax(1)


def model():
    return Student()


def batches():
    return [(torch.randn(6, 5), torch.randn(6, 4).softmax(1)) for _ in range(2)]


def step(model, batch, device):
    temperature = torch.tensor(2.5, device=device)
    predicted = model(batch[0].to(device), temperature)
    return F.kl_div(predicted, batch[1].to(device), reduction="batchmean")
