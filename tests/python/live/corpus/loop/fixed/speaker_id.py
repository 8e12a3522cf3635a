"""Speaker embeddings from filter-bank frames, trained with an additive-margin softmax."""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader, DistributedSampler

CONFIG = {"speakers": 6, "mels": 12, "dim": 20, "batch_size": 4, "epochs": 2, "lr": 0.01}


def load_utterances(n):
    g = torch.Generator().manual_seed(21)
    voices = torch.randn(CONFIG["speakers"], CONFIG["mels"], generator=g)
    speakers = [i % CONFIG["speakers"] for i in range(n)]
    return [(voices[s] + torch.randn(5 + i % 9, CONFIG["mels"], generator=g), s) for i, s in enumerate(speakers)]


def collate(batch):
    frames = [f for f, _ in batch]
    return (
        pad_sequence(frames, batch_first=True),
        torch.tensor([len(f) for f in frames]),
        torch.tensor([s for _, s in batch]),
    )


class SpeakerNet(nn.Module):
    def __init__(self, mels, dim):
        super().__init__()
        self.lstm = nn.LSTM(mels, 32, num_layers=2, batch_first=True)
        self.project = nn.Linear(32, dim)

    def forward(self, frames, lengths):
        _, (h, _) = self.lstm(pack_padded_sequence(frames, lengths.cpu(), batch_first=True, enforce_sorted=False))
        return self.project(h[-1])


class MarginSoftmax(nn.Module):
    def __init__(self, dim, classes, margin=0.2, scale=10.0):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(classes, dim) * 0.1)
        self.margin, self.scale = margin, scale

    def forward(self, embeddings, labels):
        cosine = F.linear(F.normalize(embeddings), F.normalize(self.weight))
        cosine = cosine - self.margin * F.one_hot(labels, cosine.size(1))
        return F.cross_entropy(self.scale * cosine, labels)


def train():
    dist.init_process_group("nccl")
    local_rank = int(os.environ["LOCAL_RANK"])
    device = f"cuda:{local_rank}"
    torch.cuda.set_device(device)
    torch.manual_seed(21)

    data = load_utterances(32)
    sampler = DistributedSampler(data)
    loader = DataLoader(data, batch_size=CONFIG["batch_size"], sampler=sampler, collate_fn=collate)
    net = DistributedDataParallel(SpeakerNet(CONFIG["mels"], CONFIG["dim"]).to(device), device_ids=[local_rank])
    criterion = MarginSoftmax(CONFIG["dim"], CONFIG["speakers"]).to(device)
    criterion = DistributedDataParallel(criterion, device_ids=[local_rank])
    optimizer = torch.optim.Adam([{"params": net.parameters()}, {"params": criterion.parameters()}], lr=CONFIG["lr"])

    for epoch in range(CONFIG["epochs"]):
        sampler.set_epoch(epoch)
        for frames, lengths, speakers in loader:
            optimizer.zero_grad()
            loss = criterion(net(frames.to(device), lengths), speakers.to(device))
            loss.backward()
            optimizer.step()
        if local_rank == 0:
            print("epoch", epoch, "batch loss", round(loss.item(), 4))
    dist.destroy_process_group()


if __name__ == "__main__":
    train()
