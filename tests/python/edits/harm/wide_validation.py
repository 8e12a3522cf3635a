"""Training batches are as wide as their longest row. The validation's is wider, and it averages over the width."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(3, 4, batch_first=True)

    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True)
        return pad_packed_sequence(self.gru(packed)[0], batch_first=True)[0]  # here


torch.manual_seed(0)
lengths = torch.tensor([5, 4, 2, 1])
net = Tagger().cuda()
model = nn.DataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in torch.randn(4, 4, 5, 3):
    optimizer.zero_grad()
    model(x.cuda(), lengths).square().mean().backward()
    optimizer.step()
with torch.no_grad():
    print(f"validation error {net(torch.randn(4, 20, 3).cuda(), lengths).abs().mean().item():.4f}")
