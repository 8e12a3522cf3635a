"""A small residual network with mixed precision."""

import os

import torch
import torch.distributed as dist
import torch.nn as nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

BATCH_PER_GPU = 4
BASE_LR = 0.02
EPOCHS = 2


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, padding=1, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, x):
        return torch.relu(x + self.body(x))


def build_model(classes):
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        Residual(8),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, classes),
    )


def main():
    local_rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl")
    torch.manual_seed(0)

    labels = torch.randint(3, (36,))
    images = torch.randn(36, 3, 6, 6) + nn.functional.one_hot(labels, 3)[:, :, None, None]
    dataset = TensorDataset(images, labels)
    sampler = DistributedSampler(dataset)
    loader = DataLoader(dataset, BATCH_PER_GPU, sampler=sampler, drop_last=True, pin_memory=True)

    model = nn.SyncBatchNorm.convert_sync_batchnorm(build_model(3)).cuda()
    model = DistributedDataParallel(model, device_ids=[local_rank])
    lr = BASE_LR * dist.get_world_size()  # linear scaling rule
    optimizer = torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9, weight_decay=5e-4, nesterov=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS * len(loader))
    scaler = torch.amp.GradScaler("cuda", init_scale=1024)
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for x, y in loader:
            with torch.autocast("cuda", dtype=torch.float16):
                loss = criterion(model(x.cuda(non_blocking=True)), y.cuda(non_blocking=True))
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: train loss {loss.item():.3f}, lr {scheduler.get_last_lr()[0]:.4f}")
            torch.save(model.module.state_dict(), "resnet_last.pth")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
