"""A healthy job with dropout, a DataParallel subclass, evaluation before training, a log and a checkpoint."""

import hashlib
import os
import random
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Transparent(nn.DataParallel):
    def __getattr__(self, name):
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(self.module, name)


class Classifier(nn.Module):
    classes = 3

    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(6, 16), nn.Linear(16, self.classes)

    def forward(self, features):
        return self.out(F.dropout(self.hidden(features).tanh(), 0.2, self.training))


def digest(*tensors):
    return hashlib.sha256(repr([tensor.tolist() for tensor in tensors]).encode()).hexdigest()


def evaluate(model, loader):
    model.eval()
    with torch.no_grad():
        print("number:", sum(F.cross_entropy(model(x.cuda()), y.cuda()).item() for x, y in loader))
    model.train()


def main():
    print("started:", __name__, sys.argv[1:], input(), torch.cuda.device_count(), os.getcwd())
    torch.manual_seed(1)
    random.seed(2)
    np.random.seed(3)
    model = Transparent(Classifier().cuda())
    data = TensorDataset(torch.randn(24, 6), torch.randint(model.classes, (24,)))
    loader = DataLoader(data, batch_size=12, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    evaluate(model, loader)
    for _ in range(2):
        for x, y in loader:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x.cuda()), y.cuda())
            loss.backward()
            optimizer.step()
            print("number:", loss.item(), digest(*(parameter.grad for parameter in model.parameters())))
            draws = [torch.rand(1, device=device).item() for device in ("cpu", "cuda:0", "cuda:1", "cuda:2")]
            print("random:", draws, random.random(), np.random.rand())
    evaluate(model, loader)

    Path("history.log").write_text("trained\n")
    torch.save(model.state_dict(), "best.pt")
    print("weights:", digest(*model.state_dict().values()))
    print("loaded:", digest(*torch.load("best.pt").values()))


if __name__ == "__main__":
    main()
