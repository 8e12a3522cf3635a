"""The baseline: the check that a careful user would write without dpcheck.

It runs a scenario's batches on the CPU, on one GPU and on several, and holds each run's losses, gradients and buffers
against those of the first run that finished, with one fixed tolerance. It prints a JSON line for each run, and looks
for no cause. For ddp, start it once for each rank.
"""

import argparse
import contextlib
import datetime
import json
import math
import runpy
import traceback
import warnings

TOLERANCE = 1e-4  # of a tensor's norm
NEGLIGIBLE = 1e-3  # of the step's largest gradient; smaller tensors are measured against this instead


def read_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", help="a Python file with model(), batches() and step()")
    parser.add_argument("strategy", choices=("dp", "ddp"))
    parser.add_argument("--gpus", type=int, default=2, help="real cards are shared if there are fewer (default: 2)")
    parser.add_argument("--virtual", action="store_true", help="use dpcheck's virtual GPUs")
    parser.add_argument("--rank", type=int, help="for ddp")
    parser.add_argument("--store", help="for ddp: the absolute path of a new file, the same for all ranks")
    options = parser.parse_args()
    if options.strategy == "ddp" and (options.rank not in range(options.gpus) or not options.store):
        parser.error("ddp needs --store, and a --rank below --gpus")
    return options


# Virtual GPUs must be installed before torch is imported, so the arguments are read first.
OPTIONS = read_arguments()
if OPTIONS.virtual:
    from dpcheck import virtual_gpu

    virtual_gpu.install(OPTIONS.gpus)

import torch  # noqa: E402
from torch import distributed, nn  # noqa: E402
from torch.utils._pytree import tree_leaves, tree_map  # noqa: E402


class Unwrapped(nn.Module):
    """Gives a model on one device the `.module` and `.no_sync()` that a step expects of a wrapper."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, *args, **kwargs):
        return self.module(*args, **kwargs)

    def no_sync(self):
        return contextlib.nullcontext()


def default_wrap(model, strategy, devices):
    wrapper = {"dp": nn.DataParallel, "ddp": nn.parallel.DistributedDataParallel}[strategy]
    return wrapper(model, device_ids=devices)


def default_shard(batch, rank, world):
    rows = next(len(leaf) for leaf in tree_leaves(batch) if torch.is_tensor(leaf))
    own = slice(rows * rank // world, rows * (rank + 1) // world)

    def has_rows(part):
        return part.shape[:1] == (rows,) if torch.is_tensor(part) else isinstance(part, list) and len(part) == rows

    return tree_map(lambda part: part[own] if has_rows(part) else part, batch, is_leaf=has_rows)


def train(scenario, device, device_ids=None, rank=None):
    """Returns the tensors to compare, by name, for each batch."""
    torch.manual_seed(0)
    batches = list(scenario["batches"]())
    model = scenario["model"]().to(device)
    if device_ids is None:
        wrapper = Unwrapped(model)
    else:
        wrapper = scenario.get("wrap", default_wrap)(model, OPTIONS.strategy, device_ids)
    if rank is not None:
        batches = [scenario.get("shard", default_shard)(batch, rank, OPTIONS.gpus) for batch in batches]

    steps = []
    for batch in batches:
        model.zero_grad()
        loss = scenario["step"](wrapper, batch, device)
        if loss is not None and loss.requires_grad:
            loss.backward()
        found = {f"{name}.grad": weight.grad for name, weight in model.named_parameters()}
        found |= dict(model.named_buffers())
        found["loss"] = loss if rank is None else None  # a rank's loss covers only its shard
        steps.append(
            {name: t.detach().to("cpu", torch.float64, copy=True) for name, t in found.items() if t is not None}
        )
    return steps


def relative_errors(reference, candidate):
    for expected, actual in zip(reference, candidate, strict=True):
        largest = max((t.norm().item() for name, t in expected.items() if name.endswith(".grad")), default=0)
        for name, tensor in expected.items():
            if name in actual and actual[name].shape == tensor.shape:
                scale = max(tensor.norm().item(), NEGLIGIBLE * largest, 1e-12)
                error = torch.dist(tensor, actual[name]).item() / scale
                yield math.inf if math.isnan(error) else error, name
            elif name != "loss":
                yield math.inf, name


def train_in_parallel(scenario):
    cards = [index % torch.cuda.device_count() for index in range(OPTIONS.gpus)]
    if OPTIONS.strategy == "dp":
        return train(scenario, torch.device("cuda", 0), cards)
    card = cards[OPTIONS.rank]
    torch.cuda.set_device(card)
    distributed.init_process_group(
        "nccl",
        init_method=f"file://{OPTIONS.store}",
        rank=OPTIONS.rank,
        world_size=OPTIONS.gpus,
        timeout=datetime.timedelta(seconds=10),
    )
    return train(scenario, torch.device("cuda", card), [card], OPTIONS.rank)


def main():
    warnings.simplefilter("ignore")
    torch.backends.cudnn.allow_tf32 = False
    scenario = runpy.run_path(OPTIONS.scenario)
    runs = {
        "cpu": lambda: train(scenario, torch.device("cpu")),
        "gpu": lambda: train(scenario, torch.device("cuda", 0)),
        "parallel": lambda: train_in_parallel(scenario),
    }
    reference = None
    for name, run in runs.items():
        try:
            steps = run()
        except Exception:
            traceback.print_exc()
            outcome = {"status": "raised"}
        else:
            reference = reference or steps
            error, tensor = max(relative_errors(reference, steps), default=(0, None))
            outcome = {"status": "differs" if error > TOLERANCE else "agrees", "error": error, "tensor": tensor}
        print(json.dumps({"run": name, **outcome}), flush=True)


if __name__ == "__main__":
    main()
