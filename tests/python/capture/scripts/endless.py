"""Trains a healthy, unwrapped model for ever, with DataLoader workers, and carries on after any exception."""

import os

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def announce(_worker=None):
    os.write(1, f"process: {os.getpid()}\n".encode())


def main():
    announce()
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(80, 6), torch.randint(3, (80,)))
    loader = DataLoader(data, batch_size=8, num_workers=2, persistent_workers=True, worker_init_fn=announce)
    model = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    while True:
        try:
            for x, y in loader:
                optimizer.zero_grad()
                loss = F.cross_entropy(model(x.cuda()), y.cuda())
                print("loss:", loss.item())  # not flushed: stopping must not lose it
                loss.backward()
                optimizer.step()
        except BaseException as error:
            print("caught:", repr(error), flush=True)


if __name__ == "__main__":
    main()
