"""Labels the nodes of a graph from their own features and their neighbours'."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

NODES, BATCH = 193, 8


class Sage(nn.Module):
    def __init__(self):
        super().__init__()
        self.own = nn.Linear(12, 24)
        self.around = nn.Linear(12, 24)
        self.head = nn.Linear(24, 4)

    def forward(self, own, neighbours):
        return self.head((self.own(own) + self.around(neighbours.mean(1))).relu())


def main():
    dist.init_process_group("nccl")
    rank, world = dist.get_rank(), dist.get_world_size()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    torch.manual_seed(9)
    features, labels = torch.randn(NODES, 12), torch.randint(4, (NODES,))
    edges = torch.randint(NODES, (NODES, 3))
    mine = torch.arange(NODES).chunk(world)[rank]
    loader = DataLoader(mine, batch_size=BATCH, shuffle=True)
    model = DistributedDataParallel(Sage().to(device), device_ids=[device])
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for epoch in range(3):
        for nodes in loader:
            logits = model(features[nodes].to(device), features[edges[nodes]].to(device))
            loss = F.cross_entropy(logits, labels[nodes].to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        dist.barrier()
        if rank == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
