"""A language model whose layers are spread over all the GPUs of one process."""

import torch
from torch import nn
from torch.nn import functional as F

VOCAB, WIDTH, DEPTH = 40, 16, 4


class LayeredModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, WIDTH)
        self.layers = nn.ModuleList(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(DEPTH))
        self.out = nn.Linear(WIDTH, VOCAB)

    def spread(self, gpus):
        self.embed.cuda(0)
        for number, layer in enumerate(self.layers):
            layer.cuda(number * gpus // DEPTH)
        self.out.cuda(gpus - 1)

    def forward(self, tokens, labels):
        x = self.embed(tokens)
        for layer in self.layers:
            x = x.to(layer[0].weight.device)
            x = x + layer(x)
        logits = self.out(x.to(self.out.weight.device))
        labels = labels.to(logits.device)
        return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def main():
    torch.manual_seed(19)
    model = LayeredModel()
    model.spread(torch.cuda.device_count())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for step in range(12):
        text = torch.randint(VOCAB, (6, 9)).cuda()
        loss = model(text[:, :-1], text[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 4 == 3:
            print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
