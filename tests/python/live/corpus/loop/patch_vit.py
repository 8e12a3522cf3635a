"""A tiny vision transformer with Accelerate."""

import torch
import torch.nn.functional as F
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

BATCH = 4
EPOCHS = 2
CLASSES = 4


def pictures(n, seed):
    g = torch.Generator().manual_seed(seed)
    labels = torch.randint(CLASSES, (n,), generator=g)
    return TensorDataset(torch.randn(n, 1, 8, 8, generator=g) + 0.5 * labels.view(-1, 1, 1, 1), labels)


class ViT(nn.Module):
    def __init__(self, dim=24):
        super().__init__()
        self.patches = nn.Conv2d(1, dim, 4, stride=4)
        self.cls = nn.Parameter(torch.zeros(1, 1, dim))
        self.position = nn.Parameter(0.02 * torch.randn(1, 5, dim))
        self.block = nn.TransformerEncoderLayer(dim, 3, 48, dropout=0.1, activation="gelu", batch_first=True)
        self.head = nn.Linear(dim, CLASSES)

    def forward(self, images):
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat([self.cls.expand(len(x), -1, -1), x], 1) + self.position
        return self.head(self.block(x)[:, 0])


def main():
    accelerator = Accelerator(gradient_accumulation_steps=2)
    set_seed(3)
    model = ViT()
    train_loader = DataLoader(pictures(48, 0), batch_size=BATCH, shuffle=True)
    val_loader = DataLoader(pictures(13, 1), batch_size=BATCH)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, eps=1e-6)
    model, optimizer, train_loader, val_loader = accelerator.prepare(model, optimizer, train_loader, val_loader)
    length = EPOCHS * len(train_loader) // 2 * accelerator.num_processes
    scheduler = accelerator.prepare(torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / length))

    for epoch in range(EPOCHS):
        model.train()
        for images, labels in train_loader:
            with accelerator.accumulate(model):
                accelerator.backward(F.cross_entropy(model(images), labels))
                if accelerator.sync_gradients:
                    accelerator.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                scheduler.step()
                optimizer.zero_grad()

        model.eval()
        with torch.no_grad():
            results = [accelerator.gather_for_metrics((model(images), labels)) for images, labels in val_loader]
        logits, labels = (torch.cat(column) for column in zip(*results, strict=False))
        accuracy = logits.argmax(1).eq(labels).float().mean()
        accelerator.print(f"epoch {epoch}: val loss {F.cross_entropy(logits, labels):.4f}, accuracy {accuracy:.4f}")

    accelerator.wait_for_everyone()
    accelerator.save(accelerator.unwrap_model(model).state_dict(), "vit.pt")
    accelerator.end_training()


if __name__ == "__main__":
    main()
