"""Each rule, on a source that tempts it to do harm. `# here` marks the finding's line, and `# related` further ones."""

import difflib
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

from dpcheck._edits.fault import RULES, Fault
from dpcheck._edits.propose import patches_for

HEAD = """\
import torch
import torch.distributed as dist
from torch import nn
dist.init_process_group("nccl")
rank = dist.get_rank()
"""


class Case(NamedTuple):
    rule: str
    temptation: str
    finding: str  # its code, `dp` or `ddp`, and any subject
    source: str
    # For each patch its new lines, after the number in `source` where that run of changes starts.
    patches: list[list[str]]


CASES = [
    Case(
        "squeeze_one_axis",
        "another method's squeeze",
        "small-shard dp",
        """
        class Net(nn.Module):
            def forward(self, x):
                return self.head(x).squeeze()  # here
            def error(self, x, y):
                return self(x) - y.squeeze()
        """,
        [
            ["3: return self.head(x).squeeze(-1)"],
            ["3: return self.head(x).squeeze(1)"],
            ["3: return self.head(x).squeeze(0)"],
        ],
    ),
    Case(
        "squeeze_one_axis",
        "another model's, with the finding at the loss",
        "small-shard dp",
        """
        class Net(nn.Module):
            def forward(self, x):
                return self.head(x).squeeze()
        class Export(nn.Module):
            def forward(self, x):
                return self.head(x).squeeze()
        model = nn.DataParallel(Net())
        scores = model(x)
        loss = criterion(scores, y.squeeze())  # here
        """,
        [
            ["3: return self.head(x).squeeze(-1)"],
            ["3: return self.head(x).squeeze(1)"],
            ["3: return self.head(x).squeeze(0)"],
        ],
    ),
    Case(
        "total_length",
        "an unpacking that never ran, and a maximum that is no width",
        "shard-padded-length dp",
        """
        class Net(nn.Module):
            def forward(self, x, n):
                y, _ = pad_packed_sequence(self.f(pack_padded_sequence(x, n, True)), True)  # here
                return y / x.max()
            def encode(self, x, n):
                return pad_packed_sequence(self.rnn(pack_padded_sequence(x, n, True))[0], True)[0][:, -1]
        """,
        [
            ["3: y, _ = pad_packed_sequence(self.f(pack_padded_sequence(x, n, True)), True, total_length=x.size(1))"],
            ["3: y, _ = pad_packed_sequence(self.f(pack_padded_sequence(x, n, True)), True, total_length=x.size(0))"],
        ],
    ),
    Case(
        "total_length",
        "the width of another packed input",
        "shard-padded-length dp",
        """
        class Net(nn.Module):
            def forward(self, text, m, title, n):
                first = pack_padded_sequence(text, m, True)
                second = pack_padded_sequence(title, n, True)
                states, _ = pad_packed_sequence(self.rnn(first)[0], True)  # here
                return states, self.rnn(second)[1]
        """,
        [
            ["5: states, _ = pad_packed_sequence(self.rnn(first)[0], True, total_length=text.size(1))"],
            ["5: states, _ = pad_packed_sequence(self.rnn(first)[0], True, total_length=text.size(0))"],
        ],
    ),
    Case(
        "rows_from_input",
        "a sampling method, and a helper's other caller",
        "fixed-batch-size dp",
        """
        class Net(nn.Module):
            def start(self):
                return torch.zeros(self.batch_size, 8)
            def forward(self, x):
                return self.cell(x, self.start())  # here
            def sample(self, prompt):
                return self.cell(prompt.expand(self.batch_size, prompt.size(1)), self.start())
        """,
        [
            [
                "2: def start(self, batch_size=None):",
                "2: return torch.zeros(batch_size or self.batch_size, 8)",
                "5: return self.cell(x, self.start(batch_size=x.size(0)))",
            ]
        ],
    ),
    Case(
        "rows_in_place_of_argument",
        "a divisor that must stay the whole batch's",
        "fixed-batch-size dp rows",
        """
        class Net(nn.Module):
            def forward(self, x, rows):
                flat = self.body(x).view(rows, -1)  # here
                return flat.sum() / rows
        """,
        [["3: flat = self.body(x).view(x.size(0), -1)"]],
    ),
    Case(
        "split_other_axis",
        "another wrapper",
        "wrong-split-axis dp x",
        """
        class Net(nn.Module):
            def forward(self, x):
                return self.rnn(x)[0]  # here
        model = nn.DataParallel(Net())
        images = nn.DataParallel(resnet18())
        model(series)  # related
        """,
        [["4: model = nn.DataParallel(Net(), dim=1)"]],
    ),
    Case(
        "pass_rows_first",
        "another model of that name, and a bare call of this one",
        "wrong-split-axis dp state",
        """
        class Net(nn.Module):
            def forward(self, x, state):
                return self.rnn(x, state)[0]  # here
        class Other(nn.Module):
            def forward(self, x, state):
                return x + state
        net = Net()
        model = nn.DataParallel(net)
        model(x, first)  # related
        def generate():
            return net(prompt, last)
        def compare():
            model = Other()
            return model(x, bias)
        """,
        [
            [
                "3: state = state.transpose(0, 1).contiguous()",
                "9: model(x, first.transpose(0, 1))",
                "11: return net(prompt, last.transpose(0, 1))",
            ]
        ],
    ),
    Case(
        "pass_rows_first",
        "a function that is given two kinds of model",
        "wrong-split-axis dp state",
        """
        class Net(nn.Module):
            def forward(self, x, state):
                return self.rnn(x, state)[0]  # here
        def run(model):
            return model(x, state)  # related
        run(nn.DataParallel(Net()))
        run(nn.GRU(4, 4))
        """,
        [],
    ),
    Case(
        "return_rows_first",
        "another model of that name",
        "wrong-gather-axis dp output",
        """
        class Net(nn.Module):
            def forward(self, x):
                return self.rnn(x)[1]  # here
        model = nn.DataParallel(Net())
        state = model(x)  # related
        def baseline():
            model = nn.Linear(4, 4)
            return model(x)
        """,
        [["3: return self.rnn(x)[1].transpose(0, 1)", "5: state = model(x).transpose(0, 1)"]],
    ),
    Case(
        "return_rows_first",
        "an export that may be given the model",
        "wrong-gather-axis dp output",
        """
        class Net(nn.Module):
            def forward(self, x):
                return self.rnn(x)[1]  # here
        model = nn.DataParallel(Net())
        state = model(x)  # related
        def export(model):
            return model(example)
        """,
        [],
    ),
    Case(
        "pass_as_tensor",
        "a nearer forward with that parameter",
        "unsplit-input dp sizes",
        """
        class Net(nn.Module):
            def forward(self, x, sizes):
                return x[: sizes[0]]
        class Splitter(nn.Module):
            def forward(self, x, sizes):
                return x.split(sizes)
        model = nn.DataParallel(Net())
        model(x, sizes)  # here
        """,
        [["3: sizes = sizes.tolist()", "8: model(x, torch.as_tensor(sizes))"]],
    ),
    Case(
        "one_copy_for_each_row",
        "an argument that consumes a batch",
        "shared-input-split dp mask",
        """
        class Net(nn.Module):
            def forward(self, x, mask):
                return x * mask
        model = nn.DataParallel(Net())
        model(next(batches), mask)  # here
        """,
        [],
    ),
    Case(
        "pack_inside_forward",
        "a caller that packs with the time first",
        "packed-input dp packed",
        """
        class Net(nn.Module):
            def forward(self, packed):
                return self.rnn(packed)[1]
        model = nn.DataParallel(Net())
        model(pack_padded_sequence(x, n, batch_first=True))  # here
        def test():
            return model(pack_padded_sequence(time_first, n))
        """,
        [],
    ),
    Case(
        "pack_inside_forward",
        "rows that change after they are packed",
        "packed-input dp packed",
        """
        class Net(nn.Module):
            def forward(self, packed):
                return self.rnn(packed)[1]
        model = nn.DataParallel(Net())
        packed = pack_padded_sequence(x, n, batch_first=True)
        x = x[:, 1:]
        model(packed)  # here
        """,
        [],
    ),
    Case(
        "return_tensors",
        "a call of the module inside",
        "ungatherable-output dp output",
        """
        class Net(nn.Module):
            def forward(self, x):
                return Normal(x, x.exp())  # here
        model = nn.DataParallel(Net())
        guess = model(x)  # related
        def predict():
            return model.module(x).mean
        """,
        [["3: return x, x.exp()", "5: guess = Normal(*model(x))", "7: return Normal(*model.module(x)).mean"]],
    ),
    Case(
        "write_in_place",
        "another buffer that is meant to be replaced",
        "replica-state-lost dp",
        """
        class Net(nn.Module):
            def __init__(self):
                self.register_buffer("mean", torch.zeros(4))
                self.register_buffer("table", torch.zeros(4))
            def forward(self, x):
                self.mean = x.mean(0)  # here
                if x.size(1) > len(self.table):
                    self.table = torch.zeros(x.size(1))
        """,
        [["6: self.mean.copy_(x.mean(0))"]],
    ),
    Case(
        "write_in_place",
        "an old value that is still needed",
        "replica-state-lost dp",
        """
        class Net(nn.Module):
            def __init__(self):
                self.register_buffer("mean", torch.zeros(4))
            def forward(self, x):
                old = self.mean
                self.mean = x.mean(0)  # here
                return x - old
        """,
        [],
    ),
    Case(
        "differentiable_collective",
        "a group, and a write that is no repair of the rank's own slot",
        "collective-without-gradient ddp",
        """
        def whole(z, group):
            parts = [torch.zeros_like(z) for _ in range(2)]
            dist.all_gather(parts, z, group)  # here
            parts[rank] = z
            parts[0] = parts[0] * 2
            return torch.cat(parts)
        """,
        [["-1: from torch.distributed.nn.functional import all_gather", "2: parts = all_gather(z, group)"]],
    ),
    Case(
        "differentiable_collective",
        "a caller that counts on the write in place",
        "collective-without-gradient ddp",
        """
        def add_up(total):
            dist.all_reduce(total)  # here
        """,
        [],
    ),
    Case(
        "gather_rows",
        "a product that does not feed the finding",
        "rows-interact ddp",
        """
        def loss_of(q, a, probe):
            scores = q @ a.T
            shown = q @ probe
            return cross_entropy(scores, torch.arange(len(q)))  # here
        """,
        [
            [
                "-1: from torch.distributed.nn.functional import all_gather",
                "2: q = torch.cat(all_gather(q))",
                "2: a = torch.cat(all_gather(a))",
            ]
        ],
    ),
    Case(
        "gather_rows",
        "a function that rank 0 also calls alone",
        "rows-interact ddp",
        """
        def loss_of(q, a):
            return cross_entropy(q @ a.T, torch.arange(len(q)))  # here
        loss_of(q, a).backward()
        if rank == 0:
            print(loss_of(test_q, test_a))
        """,
        [],
    ),
    Case(
        "reduce_statistic",
        "a statistic that is used later, and a counter",
        "replica-state-lost ddp",
        """
        class Centre(nn.Module):
            def forward(self, x):
                mean = x.mean(0)
                self.centre.lerp_(mean, 0.1)  # here
                self.steps.add_(1)
                return x - mean
        """,
        [
            [
                "4: statistic = mean.clone()",
                "4: dist.all_reduce(statistic, dist.ReduceOp.AVG)",
                "4: self.centre.lerp_(statistic, 0.1)",
            ],
            ["4: statistic = mean.clone()", "4: dist.all_reduce(statistic)", "4: self.centre.lerp_(statistic, 0.1)"],
        ],
    ),
    Case(
        "share_schedulers_metric",
        "a step that takes an epoch",
        "ranks-out-of-sync ddp",
        """
        scheduler = CosineAnnealingWarmRestarts(optimizer, 10)
        scheduler.step(epoch + i / len(loader))  # here
        """,
        [],
    ),
    Case(
        "log_with_sync",
        "logs that not every rank makes, and a test that never ran",
        "metric-mismatch ddp",
        """
        class Task:
            def validation_step(self, batch):  # here
                self.log("loss", loss)
                self.logger.log("a batch is done")
                if self.global_rank == 0:
                    self.log("examples", 3, rank_zero_only=True)
                if has_boxes:
                    self.log("overlap", overlap)
            def test_step(self, batch):
                self.log("test_loss", loss)
        """,
        [['3: self.log("loss", loss, sync_dist=True)']],
    ),
    Case(
        "reduce_metric",
        "running totals, and a ratio that is not shown",
        "metric-mismatch ddp",
        """
        right = seen = 0
        for x, y in valid:
            right += hits(x, y)
            seen += len(x)
            speed = done / seconds
            print(right / seen)  # here
        """,
        [
            [
                '6: shared = torch.tensor(float(right), dtype=torch.float64, device="cuda")',
                "6: dist.all_reduce(shared)",
                "6: right_of_all = shared.item()",
                '6: shared = torch.tensor(float(seen), dtype=torch.float64, device="cuda")',
                "6: dist.all_reduce(shared)",
                "6: seen_of_all = shared.item()",
                "6: print(right_of_all / seen_of_all)",
            ],
            [
                '6: shared = torch.tensor(float(seen), dtype=torch.float64, device="cuda")',
                "6: dist.all_reduce(shared)",
                "6: seen_of_all = shared.item() / dist.get_world_size()",
                "6: print(right / seen_of_all)",
            ],
            [
                '6: shared = torch.tensor(float(right), dtype=torch.float64, device="cuda")',
                "6: dist.all_reduce(shared)",
                "6: right_of_all = shared.item() / dist.get_world_size()",
                "6: print(right_of_all / seen)",
            ],
        ],
    ),
    Case(
        "reduce_metric",
        "an evaluation that rank 0 also makes alone",
        "metric-mismatch ddp",
        """
        def evaluate(right, seen):
            print(right / seen)  # here
        def test():
            if rank != 0:
                return
            evaluate(3, 4)
        """,
        [],
    ),
    Case(
        "decide_together",
        "a loop of another length on each rank",
        "collective-mismatch ddp",
        """
        for x, boxes in loader:
            for box in boxes:
                if box.empty:
                    continue
            if loss.isnan():
                continue
            loss.backward()  # here
        """,
        [['5: skip = torch.tensor(int(bool(loss.isnan())), device="cuda")', "5: dist.all_reduce(skip)", "5: if skip:"]],
    ),
    Case(
        "call_on_every_rank",
        "a guard that also asks for the step",
        "collective-mismatch ddp",
        """
        def record(loss):
            dist.all_reduce(loss)  # here
        if rank == 0 and step % 100 == 0:
            record(loss)
        record(last)
        """,
        [["3: if step % 100 == 0:"]],
    ),
    Case(
        "call_on_every_rank",
        "a call that needs the lines before it",
        "collective-mismatch ddp",
        """
        def accuracy():
            dist.all_reduce(right)  # here
        if rank == 0:
            model.eval()
            print(accuracy())
            model.train()
        accuracy()
        """,
        [],
    ),
    Case(
        "join_uneven_loops",
        "a loop with a collective of its own",
        "collective-mismatch ddp",
        """
        model = DistributedDataParallel(net)
        for x in loader:  # here
            model(x).backward()
            if step % 1000 == 0:
                dist.all_reduce(seen)
        """,
        [],
    ),
    Case(
        "set_epoch",
        "the sampler of the validation",
        "data-coverage ddp",
        """
        held_out = DistributedSampler(valid)
        def make():
            return DataLoader(train, sampler=DistributedSampler(train))  # related
        rows, epoch = make(), 7
        for _ in range(3):
            for x in rows:  # here
                print(epoch)
        """,
        [["5: for epoch_2 in range(3):", "5: rows.sampler.set_epoch(epoch_2)"]],
    ),
    Case(
        "set_epoch",
        "a loop over learning rates",
        "data-coverage ddp",
        """
        rows = DataLoader(train, sampler=DistributedSampler(train))  # related
        for rate in (0.1, 0.01):
            for x in rows:  # here
                pass
        """,
        [],
    ),
    Case(
        "distributed_sampler",
        "a function that makes the validation's loader too",
        "duplicate-data ddp",
        """
        def make(rows):
            return DataLoader(rows, batch_size=4)  # here
        loaders = make(train), make(valid)
        """,
        [],
    ),
    Case(
        "shard_stream",
        "a nearer stream for the validation",
        "duplicate-data ddp",
        """
        class Train(IterableDataset):
            def __iter__(self):
                yield from self.rows
        class Valid(IterableDataset):
            def __iter__(self):
                yield from self.held_out
        rows = DataLoader(Train())  # here
        """,
        [["-4: import itertools", "3: yield from itertools.islice(self.rows, rank, None, dist.get_world_size())"]],
    ),
    Case(
        "shard_stream",
        "one class for the training and the validation",
        "duplicate-data ddp",
        """
        class Lines(IterableDataset):
            def __iter__(self):
                yield from open(self.path)
        rows = DataLoader(Lines("train"))  # here
        held_out = DataLoader(Lines("valid"))
        """,
        [],
    ),
    Case(
        "same_rows_in_group",
        "a nearer sampler",
        "ranks-out-of-sync ddp",
        """
        sampler = DistributedSampler(train)
        parallelize_module(model, mesh, plan)
        held_out = DistributedSampler(valid)
        rows = DataLoader(train, sampler=sampler)  # here
        """,
        [["1: sampler = DistributedSampler(train, num_replicas=1, rank=0)"]],
    ),
    Case(
        "same_rows_in_group",
        "a mesh with an axis for the data",
        "ranks-out-of-sync ddp",
        """
        mesh = init_device_mesh("cuda", (2, 2))
        parallelize_module(model, mesh["tp"], plan)
        rows = DataLoader(train, sampler=DistributedSampler(train))  # here
        """,
        [],
    ),
    Case(
        "shuffle_alike",
        "the seed of the noise, and the seed's other terms",
        "data-coverage ddp",
        """
        import random
        torch.manual_seed(seed + rank)
        random.seed(seed + rank + epoch)
        random.shuffle(order)  # here
        """,
        [["3: random.seed(seed + epoch)"]],
    ),
    Case(
        "own_seed",
        "a split that the ranks must share",
        "same-randomness ddp",
        """
        torch.manual_seed(0)
        train, held_out = torch.utils.data.random_split(rows, [8, 2])
        def one_epoch():
            for x in train:
                noise = torch.randn_like(x)  # here
        for epoch in range(3):
            one_epoch()
        """,
        [["6: if rank > 0:", "6: torch.manual_seed(torch.initial_seed() + rank)"]],
    ),
    Case(
        "own_seed",
        "a shuffle in the loop that the ranks must share",
        "same-randomness ddp",
        """
        torch.manual_seed(0)
        for epoch in range(3):
            for x in rows[torch.randperm(len(rows))[rank::2]]:
                noise = torch.randn_like(x)  # here
        """,
        [],
    ),
    Case(
        "own_seed",
        "a split after the loop",
        "same-randomness ddp",
        """
        torch.manual_seed(0)
        def train():
            for x in rows:
                noise = torch.randn_like(x)  # here
        train()
        tune, test = torch.utils.data.random_split(labelled, [8, 2])
        """,
        [],
    ),
    Case(
        "own_seed",
        "another library's shuffle",
        "same-randomness ddp",
        """
        import random
        random.seed(0)
        torch.manual_seed(0)
        for epoch in range(3):
            random.shuffle(rows)
            noise = torch.randn(4)  # here
        """,
        [["4: if rank > 0:", "4: torch.manual_seed(torch.initial_seed() + rank)"]],
    ),
    Case(
        "own_seed",
        "a seed for each step",
        "same-randomness ddp",
        """
        torch.manual_seed(0)
        for step in range(9):
            torch.manual_seed(step)
            noise = torch.randn(4)  # here
        """,
        [["3: torch.manual_seed(step + 1_000_003 * rank)"]],
    ),
    Case(
        "own_generator_seed",
        "a generator that also splits the rows",
        "same-randomness ddp",
        """
        generator = torch.Generator().manual_seed(0)
        train, held_out = random_split(rows, [8, 2], generator=generator)
        for x in train:
            noise = torch.randn(4, generator=generator)  # here
        """,
        [],
    ),
    Case(
        "own_generator_seed",
        "another generator",
        "same-randomness ddp",
        """
        splits, noises = default_rng(0), default_rng(1)
        order = splits.permutation(10)
        for x in rows[order]:
            noise = x + noises.normal(size=4)  # here
        """,
        [["1: splits, noises = default_rng(0), default_rng(1 + rank)"]],
    ),
    Case(
        "lengths_to_cpu",
        "a branch under the blamed line",
        "lengths-on-gpu dp",
        """
        if lengths.numpy().any():  # here
            picture = image.numpy()
        """,
        [["1: if lengths.cpu().numpy().any():"]],
    ),
    Case(
        "load_to_own_device",
        "a branch under the blamed line",
        "tensor-on-other-gpu ddp",
        """
        for name in torch.load("index.pt"):  # here
            if name == "features":
                features = torch.load(name)
        """,
        [['1: for name in torch.load("index.pt", map_location="cpu"):']],
    ),
    Case(
        "set_device",
        "two GPUs for each rank",
        "tensor-on-other-gpu ddp",
        """
        x = torch.ones(1).cuda()  # here
        torch.cuda.set_device(2 * rank)
        """,
        [],
    ),
    Case(
        "attribute_to_buffer",
        "lengths that must stay on the CPU",
        "tensor-left-on-cpu dp",
        """
        class Net(nn.Module):
            def __init__(self):
                self.scale = torch.ones(4)
                self.lengths = torch.full([8], 5)
            def forward(self, x):
                return pack_padded_sequence(x * self.scale, self.lengths)  # here
        """,
        [['3: self.register_buffer("scale", torch.ones(4), persistent=False)']],
    ),
    Case(
        "make_on_input_device",
        "tensors for the CPU, and a cast",
        "tensor-left-on-cpu dp",
        """
        class Net(nn.Module):
            def forward(self, x):
                lengths = torch.full([x.size(0)], 5)
                self.history.append(torch.zeros(3))
                state = torch.zeros(1, x.size(0), 8)
                return self.rnn(pack_padded_sequence(x.to(self.dtype), lengths), state)  # here
        """,
        [["5: state = torch.zeros(1, x.size(0), 8, device=x.device)"]],
    ),
    Case(
        "unbind_method",
        "a stored method that is used elsewhere",
        "tensor-on-other-gpu dp",
        """
        class Net(nn.Module):
            def __init__(self):
                self.pool = self.gated
                self.hook = self.record
            def gated(self, x):
                return self.gate(x)  # here
            def record(self, x):
                pass
            def forward(self, x):
                x.register_hook(self.hook)
                return self.pool(x)
        """,
        [["3: self.pool = type(self).gated", "11: return self.pool(self, x)"]],
    ),
    Case(
        "own_gpu_for_literal",
        "an export, and a table of devices",
        "tensor-on-other-gpu ddp",
        """
        rank = int(os.environ["LOCAL_RANK"])
        net = Net().to("cuda:0")  # here
        net.load_state_dict(torch.load(path, {"cuda:0": "cpu"}))
        model = DistributedDataParallel(net, device_ids=[0])
        for x, y in rows:
            criterion(model(x.cuda(0)), y.cuda(0)).backward()
        def export():
            return Net().to("cuda:0")
        """,
        [
            [
                "2: net = Net().to(rank)",
                "4: model = DistributedDataParallel(net, device_ids=[rank])",
                "6: criterion(model(x.cuda(rank)), y.cuda(rank)).backward()",
            ]
        ],
    ),
    Case(
        "move_operand",
        "labels that NumPy reads later",
        "tensor-left-on-cpu dp labels",
        """
        def step(scores, labels):
            loss = criterion(scores, labels)  # here
            return loss, labels.numpy()
        """,
        [["2: loss = criterion(scores, labels.to(scores.device))"]],
    ),
    Case(
        "device_from_input",
        "a weight whose values are read",
        "replica-parameters-empty dp",
        """
        class Net(nn.Module):
            def forward(self, x):
                return self.body(x) + next(self.parameters()).norm()  # here
        """,
        [],
    ),
    Case(
        "convert",
        "fractions, and an index",
        "dtype-mismatch dp",
        """
        def step(table, ids):
            positions = ids / 3
            return embedding(positions, table[ids])  # here
        """,
        [["3: return embedding(positions, table.float()[ids])"]],
    ),
    Case(
        "convert",
        "a target that is no class",
        "dtype-mismatch dp prices",
        """
        def step(guess, prices):
            return mse_loss(guess, prices)  # here
        """,
        [["2: return mse_loss(guess, prices.float())"], ["2: return mse_loss(guess.float(), prices)"]],
    ),
    Case(
        "autocast_in_forward",
        "a validation in float32",
        "dtype-mismatch dp",
        """
        class Net(nn.Module):
            def forward(self, x):
                return self.body(x)  # here
        model = nn.DataParallel(Net())
        with torch.autocast("cuda", torch.bfloat16):
            model(x)
        def validate():
            return model(x)
        """,
        [],
    ),
    Case(
        "suit_cudnn",
        "a whole loop",
        "cudnn-restriction dp",
        """
        class Net(nn.Module):
            def forward(self, x, state):
                for step in self.rnn(x.view(-1, 2), state)[0]:  # here
                    self.convolve(step, kernel)
        """,
        [["3: for step in self.rnn(x.view(-1, 2), state.contiguous())[0]:"]],
    ),
    Case(
        "barrier_after_write",
        "a guard inside another rank's guard",
        "file-race ddp",
        """
        def save():
            if rank == 0:
                torch.save(state, "a.pt")  # related
        if local_rank == 0:
            save()
        torch.load("a.pt")  # here
        """,
        [["6: dist.barrier()"]],
    ),
    Case(
        "write_on_first_rank",
        "each rank's own predictions",
        "file-race ddp",
        """
        guesses = []
        for x in DataLoader(test, sampler=DistributedSampler(test)):
            guesses.append(model(x))
        torch.save(guesses, "guesses.pt")  # here
        """,
        [],
    ),
    Case(
        "write_on_first_rank",
        "lines that every rank appends",
        "file-race ddp",
        """
        with open("guesses.txt", "a") as file:  # here
            file.write(guesses)
        """,
        [],
    ),
    Case(
        "write_on_first_rank",
        "a function that rank 0 also calls alone",
        "file-race ddp",
        """
        def save():
            torch.save(model.state_dict(), "a.pt")  # here
        save()
        if rank == 0 and is_best:
            save()
        """,
        [],
    ),
    Case(
        "save_the_module",
        "a resumption that reads the same file",
        "checkpoint-mismatch ddp",
        """
        model, fresh = DistributedDataParallel(Net()), Net()
        if resumes:
            model.load_state_dict(torch.load("a.pt"))
        torch.save(model.state_dict(), "a.pt")  # related
        fresh.load_state_dict(torch.load("a.pt"))  # here
        """,
        [['3: model.module.load_state_dict(torch.load("a.pt"))', '3: torch.save(model.module.state_dict(), "a.pt")']],
    ),
    Case(
        "save_the_module",
        "a resumption from a file that cannot be told",
        "checkpoint-mismatch ddp",
        """
        model, fresh = DistributedDataParallel(Net()), Net()
        if args.resume:
            model.load_state_dict(torch.load(args.resume))
        torch.save(model.state_dict(), "a.pt")  # related
        fresh.load_state_dict(torch.load("a.pt"))  # here
        """,
        [],
    ),
    Case(
        "divide_by_whole_count",
        "a ratio that is no part of the loss",
        "loss-weighting ddp",
        """
        def step(errors, mask):
            loss = errors.square().mean()  # here
            accuracy = hits / mask.sum()
        """,
        [],
    ),
    Case(
        "divide_by_whole_count",
        "a loss that rank 0 also takes alone",
        "loss-weighting ddp",
        """
        def loss_of(scores, tags):
            return cross_entropy(scores, tags, ignore_index=0)  # here
        loss_of(scores, tags).backward()
        if rank == 0:
            print(loss_of(test_scores, test_tags))
        """,
        [],
    ),
    Case(
        "stop_trainers_scaling",
        "another Trainer",
        "loss-weighting ddp",
        """
        warm_up = Trainer(teacher, settings)
        trainer = Trainer(model=student, args=settings)  # related
        trainer.train()  # here
        """,
        [["2: student.accepts_loss_kwargs = False"]],
    ),
    Case(
        "leave_scaling_to_the_loss",
        "another schedule",
        "loss-weighting ddp",
        """
        tuning = ScheduleGPipe(stage, 4, loss_fn=mean_loss)
        schedule = ScheduleGPipe(stage, 4, loss_fn=summed_loss)
        schedule.step(x)  # here
        """,
        [["2: schedule = ScheduleGPipe(stage, 4, loss_fn=summed_loss, scale_grads=False)"]],
    ),
    Case(
        "undo_the_average",
        "a learning rate that grows with the ranks",
        "loss-weighting ddp",
        """
        rate = base * world
        loss = criterion(model(x), y) / world
        loss.backward()  # here
        """,
        [["2: loss = criterion(model(x), y)"], ["3: (loss * dist.get_world_size()).backward()"]],
    ),
    Case(
        "return_sum_and_count",
        "a caller that takes the loss as it is",
        "loss-weighting dp",
        """
        class Net(nn.Module):
            def forward(self, x, y):
                return cross_entropy(self.body(x), y)  # here
        model = nn.DataParallel(Net())
        model(x, y).mean().backward()
        def test():
            return model.module(x, y).item()
        """,
        [],
    ),
    Case(
        "return_sum_and_count",
        "another term beside the loss",
        "loss-weighting dp",
        """
        class Net(nn.Module):
            def forward(self, x, y):
                return cross_entropy(self.body(x), y) + self.penalty()  # here
        model = nn.DataParallel(Net())
        model(x, y).mean().backward()
        """,
        [],
    ),
    Case(
        "join_replicas_losses",
        "a mean of predictions",
        "loss-weighting dp",
        """
        model = nn.DataParallel(Net())
        loss = model(x, y).mean()  # here
        def typical():
            return model(x).mean()
        """,
        [["2: loss = model(x, y).sum()"]],
    ),
    Case(
        "no_reentry",
        "a function that saves a checkpoint",
        "unused-parameter ddp",
        """
        def checkpoint(model, **notes):
            torch.save((model, notes), "a.pt")
        checkpoint(model, loss=model(x))  # here
        """,
        [],
    ),
    Case(
        "find_unused",
        "another wrapper",
        "unused-parameter ddp",
        """
        class Critic(nn.Module):
            def __init__(self):
                self.spare = nn.Linear(2, 2)  # here
        maker = DistributedDataParallel(Maker())
        critic = DistributedDataParallel(Critic())
        critic(maker(noise))  # related
        """,
        [
            ["5: critic = DistributedDataParallel(Critic(), find_unused_parameters=True)"],
            ["5: critic = DistributedDataParallel(Critic(), static_graph=True)"],
        ],
    ),
    Case(
        "same_order",
        "another model's set",
        "buffer-broadcast ddp",
        """
        class Net(nn.Module):
            def __init__(self):
                for kind in set(KINDS):
                    self.register_buffer(kind, torch.ones(1))
        class Export(nn.Module):
            def __init__(self):
                for key in {1, "a"}:
                    self.register_buffer(str(key), torch.ones(1))
        model = DistributedDataParallel(Net())
        model(x)  # here
        """,
        [["3: for kind in sorted(set(KINDS)):"]],
    ),
    Case(
        "keep_buffers",
        "another wrapper, whose buffers must be shared",
        "buffer-broadcast ddp",
        """
        teacher = DistributedDataParallel(Teacher())
        student = DistributedDataParallel(Student())
        student(second_view)  # here
        """,
        [["2: student = DistributedDataParallel(Student(), broadcast_buffers=False)"]],
    ),
    Case(
        "synchronise_norms",
        "another wrapper",
        "rows-interact ddp",
        """
        class Critic(nn.Module):
            def __init__(self):
                self.norm = nn.BatchNorm1d(2)  # here
        maker = DistributedDataParallel(Maker())
        critic = DistributedDataParallel(Critic())
        """,
        [["5: critic = DistributedDataParallel(nn.SyncBatchNorm.convert_sync_batchnorm(Critic()))"]],
    ),
    Case(
        "call_the_wrapper",
        "an attribute with a parameter's name",
        "ranks-out-of-sync ddp",
        """
        class Tuner:
            def compute_loss(self, model, x, weight):
                return self.model(x) * self.weight * weight  # here
        """,
        [["3: return model(x) * self.weight * weight"]],
    ),
    Case(
        "call_the_wrapper",
        "a call on one rank",
        "ranks-out-of-sync ddp",
        """
        if rank == 0:
            model.module(x)  # here
        """,
        [],
    ),
    Case(
        "wrap_the_other_module",
        "a module whose attribute is read later",
        "ranks-out-of-sync ddp",
        """
        class Margin(nn.Module):
            def __init__(self):
                self.weight = nn.Parameter(torch.ones(2))  # here
        net = DistributedDataParallel(Net())
        criterion = Margin()
        def export():
            return criterion.weight
        """,
        [],
    ),
    Case(
        "wrap_again",
        "a move on one rank, which would wait for the others",
        "ranks-out-of-sync ddp",
        """
        model = DistributedDataParallel(Net())
        if rank == 0:
            model.cpu()  # here
            model.cuda()
        """,
        [],
    ),
    Case(
        "step_schedule_once",
        "a second scheduler that allows for the processes",
        "update-mismatch ddp",
        """
        accelerator = Accelerator()
        model, scheduler, other_scheduler = accelerator.prepare(model, scheduler, other_scheduler)
        scheduler.step()  # here
        """,
        [],
    ),
    Case(
        "step_schedule_once",
        "a scheduler that gets a new name",
        "update-mismatch ddp",
        """
        scheduler = accelerator.prepare(linear)
        scheduler.step()  # here
        """,
        [["1: scheduler = linear"]],
    ),
    Case(
        "clip_through_fsdp",
        "a module that is not sharded",
        "update-mismatch ddp",
        """
        model, head = FullyShardedDataParallel(Net()), nn.Linear(2, 2)
        clip_grad_norm_(head.parameters(), 1.0)  # here
        """,
        [],
    ),
]
# The scripts in harm/, whose first patch does harm that only a run can show: their finding, and a line of that patch.
LEFT_TO_THE_PROOF = {
    "saved_history.py": ("replica-state-lost dp gain", "self.gain.copy_(self.gain * 0.9)"),
    "shared_squeeze.py": ("small-shard dp", "return values.squeeze(-1)"),
    "split_in_loop.py": ("same-randomness ddp", "torch.manual_seed(torch.initial_seed() + rank)"),
    "wide_validation.py": ("shard-padded-length dp", "total_length=x.size(1)"),
}


def changes(old, new):
    old, new, found = old.splitlines(), new.splitlines(), []
    for tag, start, _, first, last in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        number = start + 1 - HEAD.count("\n")
        if tag != "equal":
            found += [f"{number}: {line.partition('  #')[0].strip()}" for line in new[first:last]] or [f"{number}:"]
    return found


def proposals(path, finding):
    code, strategy, *subject = finding.split()
    lines = path.read_text().splitlines()
    places = [[str(path), n] for mark in ("# here", "# related") for n, line in enumerate(lines, 1) if mark in line]
    about = {"code": code, "subject": "".join(subject), "has_ranks": strategy == "ddp", "is_script": True}
    fault = Fault({**about, "script": str(path), "places": places}, {})
    return [changes(path.read_text(), changed[str(path)].decode()) for _, changed in patches_for(fault)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.rule}: {case.temptation}")
def test_a_rule_edits_only_what_is_blamed(case, tmp_path, monkeypatch):
    code = case.finding.split()[0]
    (rule,) = [one for one in RULES[code] if one.__name__ == case.rule]
    monkeypatch.setitem(RULES, code, [rule])
    (script := tmp_path / "train.py").write_text(HEAD + textwrap.dedent(case.source).lstrip())
    assert proposals(script, case.finding) == case.patches


def test_every_rule_has_a_case():
    assert {rule.__name__ for rules in RULES.values() for rule in rules} == {case.rule for case in CASES}


@pytest.mark.parametrize("name", LEFT_TO_THE_PROOF)
def test_the_scripts_for_the_proof_still_get_their_patch(name):
    finding, line = LEFT_TO_THE_PROOF[name]
    assert line in "\n".join(proposals(Path(__file__).resolve().parent / "harm" / name, finding)[0])
