"""Small training scripts from a seed. Each is healthy by construction, and has faults that can be planted in it.

`python generator.py SEED [FAULT]` prints one.
"""

import dataclasses
import random
import sys

CHOICES = {
    "ranks": [2, 2, 3, 4],
    "loader": ["sampler", "slices", "stream", "none"],
    "wrapper": ["ddp", "ddp", "by hand", "fsdp"],
    "optimizer": ["sgd", "adam", "own", "zero"],
    "accumulation": [1, 1, 2],
    "precision": ["float32", "float32", "bfloat16", "scaled"],
    "seeding": ["shared", "own", "none"],
    "layer": ["linear", "dropout", "gru"],
    "clips": [False, True],
    "evaluates": [False, True],
    "epochs": [2, 2, 12],
    "late": ["", "penalty", "guard"],
    "predicts": [False, True],
    "nodes": [1, 1, 2],
    "resumes": [False, False, True],
}
ROWS = {
    "sampler": "DataLoader(train, 4, sampler=DistributedSampler(train))",
    "slices": "DataLoader(Subset(train, range(rank, len(train), world)), 4, shuffle=True)",
    "stream": "DataLoader(Stream(), 4)",
    "none": "list(zip(inputs[:96][rank::world].split(4), targets[:96][rank::world].split(4)))",
}
OPTIMIZERS = {
    "sgd": "torch.optim.SGD(model.parameters(), lr=0.02 * world, momentum=0.9)",
    "adam": "torch.optim.AdamW(model.parameters(), lr=0.01)",
    "own": "Descent(model.parameters(), {'lr': 0.05})",
    "zero": "ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)",
}
WRAPPERS = {
    "ddp": "model = nn.parallel.DistributedDataParallel(model)",
    "by hand": "for weight in model.parameters():\n    dist.broadcast(weight.data, 0)",
    "fsdp": "model = fully_shard(model)",
}
SCRIPT = """\
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, Subset, TensorDataset

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
source = torch.Generator().manual_seed({seed})
inputs, targets = torch.randn(120, 5, 3, generator=source), torch.randn(120, 2, generator=source)
train, held_out = TensorDataset(inputs[:96], targets[:96]), TensorDataset(inputs[96:], targets[96:])


class Stream(IterableDataset):
    def __iter__(self):
        return (train[index] for index in range(rank, len(train), world))


class Descent(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            for weight in group["params"]:
                weight -= group["lr"] * weight.grad


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = {body}, nn.Linear(8, 2)

    def forward(self, x):
        return self.head({features}.mean(1))


{seeding}
model = Net().cuda()
{wrapper}
optimizer = {optimizer}
scaler = torch.amp.GradScaler(init_scale=2.0**19, enabled={scales})
loader = {rows}
first = 0
{load}
for epoch in range(first, {epochs}):
    {set_epoch}
    model.train()
    for index, (x, y) in enumerate(loader):
        x, y = x.cuda(), y.cuda()
        with torch.autocast("cuda", {dtype}, enabled={autocasts}):
            out = model(x).float()
            loss = (out - y).square().mean() / {accumulation}
        {late}
        scaler.scale(loss).backward()
        if (index + 1) % {accumulation}:
            continue
        {reduce}
        scaler.unscale_(optimizer)
        {clip}
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    {evaluate}
    {save}
{predict}
dist.destroy_process_group()
"""
EVALUATION = """\
model.eval()
    with torch.no_grad():
        batches = DataLoader(held_out, 3, sampler=DistributedSampler(held_out, shuffle=False))
        error = sum((model(x.cuda()) - y.cuda()).square().sum() for x, y in batches)
    dist.all_reduce(error)
    print(f"validation {error.item() / len(held_out):.5f}")"""
LATE = {
    "": "",
    "penalty": "if epoch == {epochs} - 1:\n            loss = loss + out.abs().mean() / {accumulation}",
    "guard": """\
is_bad = torch.tensor(float(not loss.isfinite())).cuda()
        dist.all_reduce(is_bad)
        if is_bad:
            continue""",
}
PREDICTION = """\
model.eval()
with torch.no_grad():
    rows = DataLoader(held_out, 3, sampler=DistributedSampler(held_out, shuffle=False))
    own = torch.cat([model(x.cuda())[:, :1] for x, _ in rows])
parts = [torch.empty_like(own) for _ in range(world)]
dist.all_gather(parts, own)
if rank == 0:
    with open("predictions.csv", "w") as file:
        file.writelines(f"{row},{one:.5f}\\n" for row, one in enumerate(torch.cat(parts, 1).flatten().tolist()))"""
LOAD = """\
if os.path.exists("last.pt"):
    weights, moments, first = torch.load("last.pt", map_location="cpu")
    model.load_state_dict(weights)
    optimizer.load_state_dict(moments)"""
SAVE = """\
if rank == 0:
        torch.save([model.state_dict(), optimizer.state_dict(), epoch + 1], "last.pt")"""
# Each does nothing on one GPU: a text, and what takes its place.
FAULTS = {
    "divided loss": ("scaler.scale(loss)", "scaler.scale(loss / world)"),
    "summed loss": (".square().mean() /", ".square().sum() /"),
    "own rate": (
        "        scaler.step(",
        "        optimizer.param_groups[0]['lr'] *= 1 + 0.05 * rank\n        scaler.step(",
    ),
    "no sync": ("model(x).float()", "model.module(x).float()"),
    "summed gradients": (", dist.ReduceOp.AVG", ""),
    "same sampler": ("DistributedSampler(train)", "DistributedSampler(train, rank=0)"),
    "same slice": ("range(rank, len(train)", "range(0, len(train)"),
    "no set_epoch": ("loader.sampler.set_epoch(epoch)", "pass"),
    "own metric": ("dist.all_reduce(error)", "error *= world"),
    "late sum": ("out.abs().mean()", "out.abs().sum()"),
    "own guard": ("dist.all_reduce(is_bad)", "pass"),
    "rank by rank": ("torch.cat(parts, 1)", "torch.cat(parts)"),
    "first rank loads": ("    optimizer.load_state_dict", "    if rank == 0:\n        optimizer.load_state_dict"),
    "rank as device": ('int(os.environ["LOCAL_RANK"])', "rank"),
}


@dataclasses.dataclass
class Script:
    features: dict
    text: str

    @property
    def faults(self):
        """Those that take effect in it."""
        wrapper, loader = self.features["wrapper"], self.features["loader"]
        needs = {
            "own rate": wrapper != "fsdp" and self.features["optimizer"] != "zero",
            "no sync": wrapper == "ddp",
            "first rank loads": self.features["optimizer"] != "own",
            "rank as device": self.features["nodes"] > 1,
            "same slice": loader in ("slices", "stream"),
        }
        return [name for name, (right, _) in FAULTS.items() if right in self.text and needs.get(name, True)]

    def with_fault(self, name):
        return self.text.replace(*FAULTS[name])


def generate(seed):
    chance = random.Random(seed)
    has = {name: chance.choice(options) for name, options in CHOICES.items()}
    if has["wrapper"] == "fsdp":  # it needs equal first weights, and gets along with none of these
        has["seeding"] = "shared"
        for name, other, simple in (
            ("optimizer", "zero", "adam"),
            ("layer", "gru", "linear"),
            ("precision", "scaled", "bfloat16"),
        ):
            has[name] = simple if has[name] == other else has[name]
    has["nodes"] = has["nodes"] if has["ranks"] % 2 == 0 else 1
    has["resumes"] &= has["wrapper"] != "fsdp" and has["optimizer"] != "zero"  # they save in other ways
    is_gru = has["layer"] == "gru"
    text = SCRIPT.format(
        seed=seed,
        body="nn.GRU(3, 8, batch_first=True)" if is_gru else "nn.Linear(3, 8)",
        features="self.body(x)[0]"
        if is_gru
        else f"nn.functional.dropout(self.body(x).tanh(), {0.2 * (has['layer'] == 'dropout')}, self.training)",
        seeding={"shared": "torch.manual_seed(0)", "own": "torch.manual_seed(rank)", "none": ""}[has["seeding"]],
        wrapper=WRAPPERS[has["wrapper"]],
        optimizer=OPTIMIZERS[has["optimizer"]],
        scales=has["precision"] == "scaled",
        rows=ROWS[has["loader"]],
        set_epoch="loader.sampler.set_epoch(epoch)" * (has["loader"] == "sampler"),
        dtype="torch.float16" if has["precision"] == "scaled" else "torch.bfloat16",
        autocasts=has["precision"] != "float32",
        accumulation=has["accumulation"],
        reduce="[dist.all_reduce(one.grad, dist.ReduceOp.AVG) for one in model.parameters()]"
        * (has["wrapper"] == "by hand"),
        clip="nn.utils.clip_grad_norm_(model.parameters(), 0.5)" * has["clips"],
        evaluate=EVALUATION * has["evaluates"],
        epochs=has["epochs"],
        load=LOAD * has["resumes"],
        save=SAVE * has["resumes"],
        late=LATE[has["late"]].format(**has),
        predict=PREDICTION * has["predicts"],
    )
    return Script(has, text)


if __name__ == "__main__":
    script = generate(int(sys.argv[1]))
    print(f"# {script.features}", script.with_fault(sys.argv[2]) if sys.argv[2:] else script.text, sep="\n")
