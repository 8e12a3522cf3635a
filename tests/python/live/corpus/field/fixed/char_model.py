"""A character model that carries its state from one window of text to the next."""

import torch
from torch import nn
from torch.nn import functional as F

VOCAB, HIDDEN, LAYERS = 30, 24, 2
STREAMS, WINDOW = 8, 6


class CharModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 12)
        self.gru = nn.GRU(12, HIDDEN, LAYERS, batch_first=True)
        self.out = nn.Linear(HIDDEN, VOCAB)

    def forward(self, chars, state):
        steps, state = self.gru(self.embed(chars), state.transpose(0, 1).contiguous())
        return self.out(steps), state.transpose(0, 1)


def windows(text):
    for start in range(0, text.size(1) - 1, WINDOW):
        yield text[:, start : start + WINDOW], text[:, start + 1 : start + WINDOW + 1]


def main():
    torch.manual_seed(1)
    text = torch.randint(VOCAB, (STREAMS, 5 * WINDOW + 1)).cuda()
    model = nn.DataParallel(CharModel()).cuda()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for epoch in range(3):
        state = torch.zeros(STREAMS, LAYERS, HIDDEN, device="cuda")
        for chars, following in windows(text):
            logits, state = model(chars, state.detach())
            loss = F.cross_entropy(logits.reshape(-1, VOCAB), following.reshape(-1))
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
