"""A critic whose layers are divided by their largest singular value."""

import torch
from torch import nn
from torch.nn import functional as F


class BoundedLinear(nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("left", F.normalize(torch.randn(outputs), dim=0))

    def forward(self, x):
        with torch.no_grad():
            right = F.normalize(self.weight.t() @ self.left, dim=0)
            left = F.normalize(self.weight @ right, dim=0)
            if self.training:
                self.left.copy_(left)
        largest = left @ self.weight @ right
        return F.linear(x, self.weight / largest, self.bias)


def make_critic():
    return nn.Sequential(
        BoundedLinear(6, 24), nn.LeakyReLU(0.2), BoundedLinear(24, 24), nn.LeakyReLU(0.2), nn.Linear(24, 1)
    )


def main():
    torch.manual_seed(6)
    critic = nn.DataParallel(make_critic()).cuda()
    optimizer = torch.optim.Adam(critic.parameters(), lr=2e-3, betas=(0.0, 0.9))
    for step in range(20):
        real, fake = torch.randn(6, 6) + 1, torch.randn(6, 6) - 1
        on_real, on_fake = critic(torch.cat([real, fake]).cuda()).chunk(2)
        loss = F.relu(1 - on_real).mean() + F.relu(1 + on_fake).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 5 == 4:
            print(f"step {step}: loss {loss.item():.6f}")


if __name__ == "__main__":
    main()
