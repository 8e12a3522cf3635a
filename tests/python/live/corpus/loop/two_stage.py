"""Pre-train a GRU encoder to count symbols, then fine-tune it as a classifier."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

WORLD, LOCAL_RANK = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_RANK"])
BATCH_SIZE = 4
SYMBOLS = 12


class Network(nn.Module):
    def __init__(self, task, outputs):
        super().__init__()
        self.embed = nn.Embedding(SYMBOLS, 12, padding_idx=0)
        self.encoder = nn.GRU(12, 24, batch_first=True)
        self.heads = nn.ModuleDict({task: nn.Linear(24, outputs)})
        self.task = task

    def forward(self, symbols):
        lengths = (symbols > 0).sum(1).cpu()
        _, h = self.encoder(pack_padded_sequence(self.embed(symbols), lengths, batch_first=True, enforce_sorted=False))
        return self.heads[self.task](h[0])


def parallel(model):
    model = model.cuda()
    return nn.parallel.DistributedDataParallel(model, device_ids=[LOCAL_RANK]) if WORLD > 1 else model


def fit(model, dataset, loss_fn, epochs, lr):
    sampler = DistributedSampler(dataset)
    optimizer = torch.optim.Adam(model.parameters(), lr=lr)
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        for symbols, target in DataLoader(dataset, BATCH_SIZE, sampler=sampler):
            loss = loss_fn(model(symbols.cuda()), target.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"{loss_fn.__name__}, epoch {epoch}: {loss.item():.4f} on the last training batch")


def sequences(n):
    symbols = torch.randint(1, SYMBOLS, (n, 10))
    return symbols * (torch.arange(10) < torch.randint(4, 11, (n, 1)))


def main():
    torch.cuda.set_device(LOCAL_RANK)
    dist.init_process_group("nccl")
    torch.manual_seed(30)
    unlabelled, labelled = sequences(24), sequences(16)

    model = parallel(Network("count", SYMBOLS - 1))
    counts = F.one_hot(unlabelled, SYMBOLS).sum(1)[:, 1:].float()
    fit(model, TensorDataset(unlabelled, counts), F.mse_loss, epochs=2, lr=1e-2)
    if dist.get_rank() == 0:
        torch.save(model.state_dict(), "pretrained.pt")
    dist.barrier()

    classifier = Network("label", 2)
    classifier.load_state_dict(torch.load("pretrained.pt", map_location="cpu"), strict=False)
    labels = (labelled == 3).any(1).long()
    fit(parallel(classifier), TensorDataset(labelled, labels), F.cross_entropy, epochs=2, lr=2e-3)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
