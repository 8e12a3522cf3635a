"""A mixture of experts. Each rank has its own rows and some of the experts, and `all_to_all` carries the tokens."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.nn.functional import all_to_all_single
from torch.utils.data import DataLoader, DistributedSampler

EXPERTS, WIDTH = 4, 8
dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))


def exchange(tokens, sent, received):
    return all_to_all_single(tokens.new_empty(sum(received), *tokens.shape[1:]), tokens, received, sent)


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.router, self.head = nn.Embedding(20, WIDTH), nn.Linear(WIDTH, EXPERTS), nn.Linear(WIDTH, 20)
        self.experts = nn.Parameter(torch.randn(EXPERTS, WIDTH, WIDTH).chunk(world)[rank].clone())

    def forward(self, ids):
        tokens = self.embed(ids).flatten(0, 1)
        gates, chosen = self.router(tokens).softmax(-1).max(-1)
        order = chosen.argsort(stable=True)
        sent = torch.bincount(chosen // len(self.experts), minlength=world)
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        sent, received = sent.tolist(), received.tolist()
        own = chosen.new_empty(sum(received))
        dist.all_to_all_single(own, chosen[order] % len(self.experts), received, sent)
        answers = torch.einsum("ti,tio->to", exchange(tokens[order], sent, received), self.experts[own]).tanh()
        return self.head(exchange(answers, received, sent)[order.argsort()] * gates[:, None])


torch.manual_seed(0)
rows = torch.randint(20, (48, 6))
model = Mixture().cuda()
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for ids in DataLoader(rows, 4, sampler=DistributedSampler(rows)):
    ids = ids.cuda()
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(ids), ids.roll(1, 1).flatten()).backward()
    for parameter in model.parameters():
        if parameter is not model.experts:
            dist.all_reduce(parameter.grad)
        parameter.grad /= world
    optimizer.step()
dist.destroy_process_group()
