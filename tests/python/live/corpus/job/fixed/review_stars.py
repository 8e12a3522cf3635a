"""Predicts a review's stars from its words, and evaluates every 500 steps."""

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from tqdm import tqdm

EPOCHS, EVALUATE_EVERY = 3, 500


def reviews(count):
    stars = torch.randint(5, (count,))
    return TensorDataset(torch.randint(60, (count, 12)) + 10 * stars[:, None], stars)


@torch.no_grad()
def evaluate(accelerator, model, loader):
    model.eval()
    hits = [accelerator.gather_for_metrics(model(words).argmax(1) == stars) for words, stars in loader]
    model.train()
    return torch.cat(hits).float().mean().item()


def main():
    accelerator = Accelerator()
    set_seed(4)
    model = nn.Sequential(nn.Embedding(100, 8), nn.Flatten(), nn.Linear(96, 5))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    train = DataLoader(reviews(3200), batch_size=8, shuffle=True)
    held_out = DataLoader(reviews(128), batch_size=16)
    model, optimizer, train, held_out = accelerator.prepare(model, optimizer, train, held_out)

    progress = tqdm(total=EPOCHS * len(train), disable=not accelerator.is_main_process, mininterval=5)
    step = 0
    for epoch in range(EPOCHS):
        for words, stars in train:
            loss = F.cross_entropy(model(words), stars)
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
            progress.update(1)
            step += 1
            if step % EVALUATE_EVERY == 0:
                accuracy = evaluate(accelerator, model, held_out)
                accelerator.print(f"accuracy {accuracy:.4f}")
        accelerator.print(f"epoch {epoch}: loss {loss.item():.4f}")
    progress.close()
    accelerator.end_training()


if __name__ == "__main__":
    main()
