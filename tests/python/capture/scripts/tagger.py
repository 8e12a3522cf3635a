"""Unpacks without total_length, so DataParallel raises when it joins the replicas' outputs."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Tagger(nn.Module):
    def __init__(self, words, tags):
        super().__init__()
        self.embed, self.rnn, self.out = nn.Embedding(words, 8), nn.LSTM(8, 8, batch_first=True), nn.Linear(8, tags)

    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(self.embed(tokens), lengths.cpu(), batch_first=True)
        states, _ = pad_packed_sequence(self.rnn(packed)[0], batch_first=True)
        return self.out(states)


def main():
    torch.manual_seed(0)
    model = nn.DataParallel(Tagger(words=30, tags=5).cuda())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        tokens, tags = torch.randint(30, (8, 9)).cuda(), torch.randint(5, (8, 9)).cuda()
        optimizer.zero_grad()
        scores = model(tokens, torch.tensor([9, 8, 8, 7, 5, 4, 3, 2]))
        F.cross_entropy(scores.flatten(0, 1), tags.flatten()).backward()
        optimizer.step()


if __name__ == "__main__":
    main()
