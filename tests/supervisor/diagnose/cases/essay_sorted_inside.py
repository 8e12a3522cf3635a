"""Essay scorer that sorts by length and restores the order itself."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence


class Essays(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(40, 5)
        self.gru = nn.GRU(5, 7, batch_first=True)
        self.out = nn.Linear(7, 1)

    def forward(self, ids, sizes):
        sizes, order = sizes.sort(descending=True)
        _, last = self.gru(pack_padded_sequence(self.words(ids[order]), sizes.cpu(), batch_first=True))
        return self.out(last[0][order.argsort()])


def model():
    return Essays()


def batches():
    return [(torch.randint(40, (6, 9)), torch.randint(1, 10, (6,)), torch.rand(6, 1)) for _ in range(2)]


def step(model, batch, device):
    ids, sizes, marks = (part.to(device) for part in batch)
    return F.mse_loss(model(ids, sizes), marks)
