"""Forecasts tomorrow's sales from the last week's, with an embedding for each store."""

import os
import zlib

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

STORES = ["harbour", "old town", "airport", "station", "campus", "market", "riverside", "hill"]
BUCKETS = 256


class Weeks(Dataset):
    def __init__(self):
        self.rows = []
        for number, store in enumerate(STORES):
            sales = number / 4 + torch.randn(39)
            self.rows += [(store, window) for window in sales.unfold(0, 8, 1)]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        store, window = self.rows[index]
        return zlib.crc32(store.encode()) % BUCKETS, window[:7], window[7]


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.stores = nn.Embedding(BUCKETS, 6)
        self.head = nn.Sequential(nn.Linear(13, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, store, week):
        return self.head(torch.cat([self.stores(store), week], 1)).squeeze(1)


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(9)
    data = Weeks()
    model = DistributedDataParallel(Forecaster().cuda(), device_ids=[device])
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    sampler = DistributedSampler(data)
    for epoch in range(4):
        sampler.set_epoch(epoch)
        for store, week, tomorrow in DataLoader(data, batch_size=8, sampler=sampler):
            loss = F.mse_loss(model(store.cuda(), week.cuda()), tomorrow.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
