"""Regression on tabular data with early stopping, one process for each GPU."""

import os
import socket

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn

GLOBAL_BATCH = 16
MAX_EPOCHS = 3
MIN_GAIN = 0.3


def table(n, seed):
    g = torch.Generator().manual_seed(seed)
    x = torch.randn(n, 6, generator=g)
    return x, 2 * x[:, :1] - x[:, 1:2].abs() + 0.1 * torch.randn(n, 1, generator=g)


@torch.no_grad()
def rmse(net, x, y, rank, world):
    net.eval()
    errors = net(x.tensor_split(world)[rank].cuda()) - y.tensor_split(world)[rank].cuda()
    totals = torch.tensor([errors.square().sum().item(), len(errors)], device="cuda")
    dist.all_reduce(totals)
    net.train()
    return (totals[0] / totals[1]).sqrt().item()


def run(rank, world):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", rank=rank, world_size=world)
    torch.manual_seed(rank)
    (x, y), validation = table(72, seed=0), table(21, seed=1)

    net = nn.Sequential(nn.Linear(6, 24), nn.Tanh(), nn.Linear(24, 1)).cuda()
    model = nn.parallel.DistributedDataParallel(net, device_ids=[rank])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5)
    os.makedirs("logs", exist_ok=True)

    best = float("inf")
    with open(f"logs/rank{rank}.txt", "w") as log:
        for epoch in range(MAX_EPOCHS):
            order = torch.randperm(len(x), generator=torch.Generator().manual_seed(epoch))
            for batch in order.split(GLOBAL_BATCH):
                rows = batch.chunk(world)[rank]
                loss = nn.functional.smooth_l1_loss(model(x[rows].cuda()), y[rows].cuda())
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                log.write(f"{epoch}\t{loss.item():.5f}\n")
            score = rmse(net, *validation, rank, world)
            if rank == 0:
                print(f"epoch {epoch}: validation RMSE {score:.4f}")
            if score > best - MIN_GAIN:
                break
            best = score
            if rank == 0:
                torch.save(net.state_dict(), "best.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]))
    mp.spawn(run, args=(torch.cuda.device_count(),), nprocs=torch.cuda.device_count())
