"""Ranks five candidate answers for each question, and keeps the weights with the best reciprocal rank."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from torch.utils.tensorboard import SummaryWriter


def questions(count):
    candidates = torch.randn(count, 5, 12)
    return TensorDataset(candidates, (candidates[..., :3].sum(2) + torch.randn(count, 5)).argmax(1))


@torch.no_grad()
def reciprocal_rank(model, data):
    totals = torch.zeros(2, device="cuda")
    for candidates, right in DataLoader(data, batch_size=8, sampler=DistributedSampler(data, shuffle=False)):
        scores = model(candidates.cuda()).squeeze(2)
        places = (scores >= scores.gather(1, right.cuda()[:, None])).sum(1)
        totals[0] += (1 / places).sum()
        totals[1] += len(places)
    dist.all_reduce(totals)
    return (totals[0] / totals[1]).item()


def main():
    device = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    torch.manual_seed(13)
    train, held_out = questions(192), questions(64)
    network = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 1, bias=False)).cuda()
    model = DistributedDataParallel(network, device_ids=[device])
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    sampler = DistributedSampler(train)
    board = SummaryWriter("answer_ranker_runs") if dist.get_rank() == 0 else None

    best = 0.0
    for epoch in range(5):
        sampler.set_epoch(epoch)
        model.train()
        for candidates, right in DataLoader(train, batch_size=8, sampler=sampler):
            loss = F.cross_entropy(model(candidates.cuda()).squeeze(2), right.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        model.eval()
        score = reciprocal_rank(model, held_out)
        if board:
            board.add_scalar("train/loss", loss.item(), epoch)
            board.add_scalar("validation/mrr", score, epoch)
            if score > best:
                best = score
                torch.save(network.state_dict(), "answer_ranker_best.pt")
    if board:
        board.close()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
