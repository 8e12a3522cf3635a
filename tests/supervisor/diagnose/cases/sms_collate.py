"""Message classifier whose examples are padded by collate."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence


class Messages(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(30, 6, padding_idx=0)
        self.weigh = nn.Linear(6, 1)
        self.out = nn.Linear(6, 2)

    def forward(self, ids):
        x = self.words(ids)
        weights = self.weigh(x).masked_fill(ids.eq(0).unsqueeze(2), float("-inf")).softmax(1)
        return self.out((weights * x).sum(1))


def model():
    return Messages()


def batches():
    return [[(torch.randint(1, 30, (size,)), size % 2) for size in (9, 4, 7, 2, 3, 5)] for _ in range(2)]


def collate(rows):
    return pad_sequence([ids for ids, _ in rows], batch_first=True), torch.tensor([label for _, label in rows])


def step(model, batch, device):
    return F.cross_entropy(model(batch[0].to(device)), batch[1].to(device))
