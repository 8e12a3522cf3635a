"""Tunes a projection from picture features to caption features, with warm-up and a cosine schedule."""

import argparse
import math

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


def warm_cosine(warmup, total):
    def factor(step):
        if step < warmup:
            return (step + 1) / warmup
        return 0.5 * (1 + math.cos(math.pi * min(1.0, (step - warmup) / (total - warmup))))

    return factor


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=96)
    parser.add_argument("--resume")
    args = parser.parse_args()
    accelerator = Accelerator()
    set_seed(21)
    pictures = torch.randn(256, 24)
    data = TensorDataset(pictures, torch.tanh(pictures @ torch.randn(24, 12) / 4))
    model = nn.Sequential(nn.Linear(24, 48), nn.GELU(), nn.Linear(48, 12))
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    processes = accelerator.num_processes
    factor = warm_cosine(10 * processes, args.steps * processes)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    loader = DataLoader(data, batch_size=8, shuffle=True)
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, schedule)

    step = 0
    if args.resume:
        state = torch.load(args.resume, map_location="cpu")
        accelerator.unwrap_model(model).load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]
        schedule.last_epoch = step * processes

    while step < args.steps:
        for picture, caption in loader:
            loss = F.mse_loss(model(picture), caption)
            accelerator.backward(loss)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
            step += 1
        accelerator.print(f"step {step}: loss {loss.item():.4f}, rate {scheduler.get_last_lr()[0]:.5f}")
        if accelerator.is_main_process:
            weights = accelerator.unwrap_model(model).state_dict()
            torch.save(
                {"model": weights, "optimizer": optimizer.state_dict(), "step": step}, f"caption_tuner_{step}.pt"
            )
        accelerator.wait_for_everyone()
    accelerator.end_training()


if __name__ == "__main__":
    main()
