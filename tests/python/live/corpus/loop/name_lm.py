"""Character language model over short strings."""

import argparse
import random

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import rnn

ALPHABET = 28


def make_names(count, rng):
    names = []
    for _ in range(count):
        first, stride = rng.randrange(26), rng.choice([1, 2, 5])
        names.append(torch.tensor([1] + [2 + (first + stride * i) % 26 for i in range(rng.randint(2, 15))]))
    return names


def collate(names):
    names = sorted(names, key=len, reverse=True)
    return rnn.pad_sequence(names, batch_first=True), torch.tensor([len(n) - 1 for n in names])


class CharModel(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.embedding = nn.Embedding(ALPHABET, hidden, padding_idx=0)
        self.gru = nn.GRU(hidden, hidden, batch_first=True)
        self.decoder = nn.Linear(hidden, ALPHABET)

    def forward(self, chars, lengths):
        self.gru.flatten_parameters()
        lengths = lengths.cpu()
        inputs = rnn.pack_padded_sequence(self.embedding(chars[:, :-1]), lengths, batch_first=True)
        targets = rnn.pack_padded_sequence(chars[:, 1:], lengths, batch_first=True)
        logits = self.decoder(self.gru(inputs)[0].data)
        return F.cross_entropy(logits, targets.data).unsqueeze(0)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--hidden", type=int, default=32)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--epochs", type=int, default=2)
    args = parser.parse_args()

    torch.manual_seed(3)
    names = make_names(32, random.Random(3))
    loader = torch.utils.data.DataLoader(names, batch_size=args.batch_size, shuffle=True, collate_fn=collate)
    model = nn.DataParallel(CharModel(args.hidden)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)

    for epoch in range(args.epochs):
        running = 0.0
        for chars, lengths in loader:
            optimizer.zero_grad()
            loss = model(chars.cuda(), lengths.cuda()).mean()
            loss.backward()
            optimizer.step()
            running += loss.item()
        print(f"epoch {epoch} train loss {running / len(loader):.4f}")


if __name__ == "__main__":
    main()
