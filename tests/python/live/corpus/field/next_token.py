"""A small language model that returns its own loss, with two micro-batches to an update."""

import torch
from torch import nn
from torch.nn import functional as F

VOCAB, SKIP = 40, -100


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCAB, 16)
        self.mix = nn.GRU(16, 16, batch_first=True)
        self.out = nn.Linear(16, VOCAB)

    def forward(self, tokens, labels, counted):
        logits = self.out(self.mix(self.embed(tokens))[0])
        total = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), ignore_index=SKIP, reduction="sum")
        return {"loss": total / counted, "logits": logits}


def micro_batch():
    text = torch.randint(VOCAB, (4, 9))
    labels = text[:, 1:].clone()
    labels[torch.arange(8) >= torch.randint(2, 9, (4, 1))] = SKIP
    return text[:, :-1].cuda(), labels.cuda()


def main():
    torch.manual_seed(7)
    model = LanguageModel().cuda()
    gpus = torch.cuda.device_count()
    if gpus > 1:
        model = nn.DataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for update in range(6):
        group = [micro_batch() for _ in range(2)]
        counted = sum(int((labels != SKIP).sum()) for _, labels in group)
        shown = 0.0
        for tokens, labels in group:
            loss = model(tokens, labels, counted=counted)["loss"]
            if gpus > 1:
                loss = loss.mean()
            loss.backward()
            shown += loss.item()
        optimizer.step()
        optimizer.zero_grad()
        print(f"update {update}: loss {shown:.4f}")


if __name__ == "__main__":
    main()
