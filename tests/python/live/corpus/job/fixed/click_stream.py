"""Predicts clicks from a stream of impressions that is stored in eight parts."""

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

PARTS, ROWS = 8, 48


def read_part(number):
    features = torch.randn(ROWS, 14, generator=torch.Generator().manual_seed(number))
    return zip(features, (features[:, :3].sum(1) > 0.5).float(), strict=False)


class Impressions(IterableDataset):
    def __init__(self, rank, world):
        self.parts = list(range(PARTS))[rank::world]

    def __iter__(self):
        worker = get_worker_info()
        parts = self.parts[worker.id :: worker.num_workers] if worker else self.parts
        for number in parts:
            yield from read_part(number)


def main():
    accelerator = Accelerator()
    set_seed(6)
    model = nn.Sequential(nn.Linear(14, 32), nn.ReLU(), nn.Linear(32, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
    stream = Impressions(accelerator.process_index, accelerator.num_processes)
    loader = DataLoader(stream, batch_size=8, num_workers=2)
    model, optimizer = accelerator.prepare(model, optimizer)

    for epoch in range(3):
        for features, clicked in loader:
            scores = model(features.to(accelerator.device)).squeeze(1)
            loss = F.binary_cross_entropy_with_logits(scores, clicked.to(accelerator.device))
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        accelerator.print(f"epoch {epoch}: loss {loss.item():.4f}")
    accelerator.end_training()


if __name__ == "__main__":
    main()
