"""Identifies speakers in mixed precision, from archives of recordings that are dealt out to the ranks."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import ConcatDataset, DataLoader, TensorDataset

ARCHIVE_SIZES = [256, 192, 224, 192]


def archives():
    voices = torch.randn(12, 24)
    for size in ARCHIVE_SIZES:
        speakers = torch.randint(12, (size,))
        yield TensorDataset(voices[speakers] + 1.5 * torch.randn(size, 24), speakers)


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(23)
    loader = DataLoader(ConcatDataset(list(archives())[rank::world]), batch_size=8, shuffle=True)
    network = nn.Sequential(nn.Linear(24, 48), nn.ReLU(), nn.Linear(48, 12)).cuda()
    model = DistributedDataParallel(network, device_ids=[device])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    scaler = torch.amp.GradScaler("cuda", init_scale=256.0, growth_interval=100)

    for epoch in range(4):
        with model.join(divide_by_initial_world_size=False):
            for recordings, speakers in loader:
                with torch.autocast("cuda", dtype=torch.float16):
                    loss = F.cross_entropy(model(recordings.cuda()), speakers.cuda())
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
        state = [scaler.state_dict()]
        dist.broadcast_object_list(state, src=0)
        scaler.load_state_dict(state[0])
        if rank == 0:
            print(f"epoch {epoch}: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
