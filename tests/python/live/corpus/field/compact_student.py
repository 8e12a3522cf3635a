"""Trains a small image classifier, with a penalty on its middle layer's activations."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


class Student(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 6, 3, padding=1)
        self.middle = nn.Conv2d(6, 8, 3, padding=1)
        self.head = nn.Linear(8, 4)

    def forward(self, images):
        x = self.middle(self.stem(images).relu()).relu()
        return self.head(x.mean((2, 3)))


class Tap:
    def __init__(self, layer):
        self.seen = None
        layer.register_forward_hook(self.keep)

    def keep(self, layer, inputs, output):
        self.seen = output


def main():
    torch.manual_seed(5)
    data = TensorDataset(torch.randn(40, 3, 6, 6), torch.randint(4, (40,)))
    student = Student().cuda()
    tap = Tap(student.middle)
    model = nn.DataParallel(student)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for epoch in range(3):
        for images, labels in DataLoader(data, batch_size=8, shuffle=True):
            logits = model(images.cuda())
            penalty = tap.seen.pow(2).mean().to(logits.device)
            loss = F.cross_entropy(logits, labels.cuda()) + 5 * penalty
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.6f}")


if __name__ == "__main__":
    main()
