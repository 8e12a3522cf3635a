"""Holds the engine's scatter and gather against torch's, on virtual GPUs. Prints what happened for each seed."""

import collections
import json
import random
import types
import warnings

from dpcheck import _worker, virtual_gpu

virtual_gpu.install(4)

import torch  # noqa: E402  # Virtual GPUs come first.
from torch.nn.parallel import scatter_gather  # noqa: E402

native = _worker.load_extension()
Pair = collections.namedtuple("Pair", "first second")
OTHERS = [None, 3, 0.5, (), [], {}, [4, 1], types.SimpleNamespace(field=torch.ones(4))]
TEXT = "text"  # only scattered: torch's gather turns it into "<map object at ...>", where ours raises


def random_tree(dice, leaf, depth=3):
    if depth == 0 or dice.random() < 0.3:
        return leaf()
    kind = dice.choice([tuple, list, dict, collections.OrderedDict, Pair])
    items = [random_tree(dice, leaf, depth - 1) for _ in range(2 if kind is Pair else dice.randint(1, 3))]
    if issubclass(kind, dict):
        return kind(zip("zyx", items, strict=False))
    return kind(*items) if kind is Pair else kind(items)


def random_tensor(dice, rows, axis, device):
    shape = [dice.randint(1, 3) for _ in range(dice.randint(axis + 1, 3))]
    shape[axis] = rows
    tensor = torch.randn([] if dice.random() < 0.05 else shape).mul(9).to(device)
    return tensor.long() if dice.random() < 0.3 else tensor.requires_grad_(dice.random() < 0.5)


def described(value):
    if isinstance(value, torch.Tensor):
        return [str(value.device), str(value.dtype), list(value.shape), value.requires_grad, value.tolist()]
    if isinstance(value, dict):
        return [type(value).__name__, [[key, described(item)] for key, item in value.items()]]
    return [type(value).__name__, list(map(described, value))] if isinstance(value, (tuple, list)) else repr(value)


def outcome(function):
    try:
        return described(function())
    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
        return "error"


def scatter_both(seed):
    dice = random.Random(seed)
    rows, axis, gpus = dice.randint(1, 9), dice.randint(0, 1), dice.randint(2, 4)

    def leaf():
        if dice.random() < 0.25:
            return dice.choice([*OTHERS, TEXT])
        return random_tensor(dice, dice.choice([rows] * 5 + [2]), axis, dice.choice(["cpu", "cuda:0"]))

    value = random_tree(dice, leaf)
    devices = [torch.device("cuda", index) for index in range(gpus)]
    return (
        outcome(lambda: native.scatter(value, devices, axis)),
        outcome(lambda: list(scatter_gather.scatter(value, range(gpus), axis))),
    )


def gather_both(seed):
    dice = random.Random(seed)
    axis = dice.randint(0, 1)

    def output(gpu):
        alike, rows = random.Random(seed), dice.randint(1, 3)  # the replicas differ in their rows only

        def leaf():
            return alike.choice(OTHERS) if alike.random() < 0.15 else random_tensor(alike, rows, axis, f"cuda:{gpu}")

        return random_tree(alike, leaf)

    outputs = [output(gpu) for gpu in range(dice.randint(1, 4))]
    return (
        outcome(lambda: native.gather(outputs, torch.device("cuda", 0), axis)),
        outcome(lambda: scatter_gather.gather(outputs, 0, axis)),
    )


warnings.simplefilter("ignore")
torch.manual_seed(0)
print(json.dumps({"scatter": list(map(scatter_both, range(300))), "gather": list(map(gather_both, range(300)))}))
