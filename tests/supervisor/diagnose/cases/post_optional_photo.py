"""Classifier of posts, some of which have a photo."""

import torch
import torch.nn.functional as F
from torch import nn


class Posts(nn.Module):
    def __init__(self):
        super().__init__()
        self.text = nn.Linear(5, 7)
        self.photo = nn.Linear(4, 7)
        self.out = nn.Linear(7, 3)

    def forward(self, text, photo, has_photo):
        x = self.text(text)
        if has_photo.any():
            x = x + self.photo(photo) * has_photo.unsqueeze(1)
        return self.out(x.tanh())


def model():
    return Posts()


def batches():
    for has_photo in ([1, 0, 0, 0, 0, 0, 1, 0], [0, 1, 0, 0, 1, 0, 0, 0]):
        yield torch.randn(8, 5), torch.randn(8, 4), torch.tensor(has_photo).bool(), torch.randint(3, (8,))


def step(model, batch, device):
    *inputs, topics = (part.to(device) for part in batch)
    return F.cross_entropy(model(*inputs), topics)
