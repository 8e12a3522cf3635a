"""Tags each word of a sentence with its class, from the word itself and from its spelling."""

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader

WORDS, LETTERS, CLASSES = 80, 27, 6


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, 12, padding_idx=0)
        self.letters = nn.Embedding(LETTERS, 8, padding_idx=0)
        self.speller = nn.LSTM(8, 6, batch_first=True, bidirectional=True)
        self.classes = nn.Linear(24, CLASSES)

    def spell(self, letters):
        lengths = letters.ne(0).sum(1).cpu()
        packed = pack_padded_sequence(self.letters(letters), lengths, batch_first=True, enforce_sorted=False)
        _, (last, _) = self.speller(packed)
        return torch.cat(last.unbind(0), 1)

    def forward(self, words, letters):
        present = words.ne(0)
        spelt = self.spell(letters[present])
        spelt = pad_sequence(spelt.split(present.sum(1).tolist()), batch_first=True)
        return self.classes(torch.cat([self.words(words), spelt], 2))


def sentences(count):
    spellings = torch.randint(1, LETTERS, (WORDS, 7)) * (torch.arange(7) < torch.randint(2, 8, (WORDS, 1)))
    for _ in range(count):
        words = torch.randint(1, WORDS, (torch.randint(3, 15, ()).item(),))
        yield words, spellings[words], spellings[words, 0] % CLASSES


def collate(rows):
    words, letters, classes = zip(*rows, strict=False)
    return pad_sequence(words, True), pad_sequence(letters, True), pad_sequence(classes, True, -100)


def main():
    torch.manual_seed(20)
    loader = DataLoader(list(sentences(96)), batch_size=8, shuffle=True, collate_fn=collate)
    model = nn.DataParallel(Tagger().cuda())
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for epoch in range(2):
        for words, letters, classes in loader:
            scores = model(words.cuda(), letters.cuda())
            loss = F.cross_entropy(scores.flatten(0, 1), classes.cuda().flatten())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
