"""Each box begins with the number of its picture in the whole batch, as a float."""

import torch
from torch import nn

strategies = ["dp"]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(6, 8), nn.Linear(12, 3)

    def forward(self, pictures, boxes):
        features = self.body(pictures)[boxes[:, 0].long()]  # the fault
        return self.head(torch.cat([features, boxes[:, 1:]], 1))


def model():
    return Net()


def batches():
    owners = torch.tensor([0.0, 0, 1, 2, 2, 2, 3, 4, 5, 5])
    return [(torch.randn(6, 6), torch.cat([owners[:, None], torch.rand(10, 4)], 1)) for _ in range(2)]


def step(model, batch, device):
    return model(*(part.to(device) for part in batch)).square().mean()
