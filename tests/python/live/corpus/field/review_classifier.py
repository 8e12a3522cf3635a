"""Sorts short reviews into three classes with a bidirectional LSTM."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 16, padding_idx=0)
        self.lstm = nn.LSTM(16, 20, batch_first=True, bidirectional=True)
        self.head = nn.Linear(40, 3)

    def forward(self, words, sizes):
        packed = pack_padded_sequence(self.embed(words), sizes, batch_first=True)
        _, (last, _) = self.lstm(packed)
        return self.head(torch.cat([last[0], last[1]], dim=1))


def collate(reviews):
    reviews.sort(key=lambda review: -len(review[0]))
    texts, stars = zip(*reviews, strict=False)
    sizes = [len(text) for text in texts]
    return pad_sequence(texts, batch_first=True), sizes, torch.tensor(stars)


def main():
    torch.manual_seed(2)
    reviews = [(torch.randint(1, 50, (int(torch.randint(2, 12, ())),)), n % 3) for n in range(40)]
    loader = DataLoader(reviews, batch_size=8, shuffle=True, collate_fn=collate)
    model = Reader().cuda()
    if torch.cuda.device_count() > 1:
        model = nn.DataParallel(model)
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(3):
        for words, sizes, stars in loader:
            loss = criterion(model(words.cuda(), sizes), stars.cuda())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
