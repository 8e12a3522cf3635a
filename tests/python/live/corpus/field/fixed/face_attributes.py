"""Predicts yes-or-no attributes from face descriptors, and keeps its latest weights."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def keep(network, optimizer, epoch):
    state = {"model": network.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
    torch.save(state, "face_attributes_latest.pt")


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(24)
    data = TensorDataset(torch.randn(24, 16), torch.randint(2, (24, 5)).float())
    sampler = DistributedSampler(data)
    network = nn.Sequential(nn.Linear(16, 32), nn.PReLU(), nn.Linear(32, 5)).cuda()
    model = DistributedDataParallel(network, device_ids=[device])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for epoch in range(4):
        sampler.set_epoch(epoch)
        for faces, attributes in DataLoader(data, batch_size=4, sampler=sampler):
            loss = F.binary_cross_entropy_with_logits(model(faces.cuda()), attributes.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            keep(network, optimizer, epoch)
            print(f"epoch {epoch}: loss {loss.item():.4f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
