"""What is allowed and what is an error.

tables/rules.tsv was recorded on an H100. tables/rules_from_source.tsv was not: it is model-labelled, from PyTorch's
source. A row is an outcome and an expression, in which C makes a tensor on the CPU, G on cuda:0 and H on cuda:1; a
second letter I or B asks for indices or a mask.
"""

import copy
import io
import warnings
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn.utils import rnn
from virtual_process import on_virtual_gpus

from dpcheck import virtual_gpu


def vocabulary():
    names = dict(vars(rnn), torch=torch, nn=nn, F=nn.functional, copy=copy)
    kinds = {"": torch.randn, "I": lambda shape: torch.randint(2, shape), "B": lambda shape: torch.rand(shape) < 0.5}
    for letter, device in {"C": "cpu", "G": "cuda:0", "H": "cuda:1"}.items():
        for suffix, make in kinds.items():
            names[letter + suffix] = lambda *shape, make=make, device=device: make(shape).to(device)
    x = names["G"](3, 2, 4).requires_grad_()

    def put(target, index, value):
        target[index] = value
        return target

    def roundtrip(tensor):
        torch.save(tensor, buffer := io.BytesIO())
        return torch.load(io.BytesIO(buffer.getvalue()))

    def second(layer):
        (slope,) = torch.autograd.grad(layer(x)[0].sum(), x, create_graph=True)
        return slope.square().sum()

    return dict(names, X=x, put=put, roundtrip=roundtrip, second=second, autocast=lambda f: torch.autocast("cuda")(f)())


def outcome(expression, names):
    try:
        value = eval(expression, names)
    except (RuntimeError, TypeError, ValueError):
        return "refused" if virtual_gpu.take_refusal() else "error"
    if torch.is_tensor(value):
        return "gpu" if value.is_cuda else "cpu"
    return str(value) if isinstance(value, bool) else "ok"


@pytest.mark.parametrize("table", ["rules.tsv", "rules_from_source.tsv"])
@on_virtual_gpus()
def test_table(table):
    warnings.simplefilter("ignore")  # some rows use what torch has deprecated
    names = vocabulary()
    rows = [line.split("\t") for line in (Path(__file__).parent / "tables" / table).read_text().splitlines()]
    wrong = [f"{text}: {got}, not {want}" for want, text in rows if (got := outcome(text, names)) != want]
    assert rows and not wrong, "\n".join(wrong)


@on_virtual_gpus()
def test_cudnn_restrictions_end_with_cudnn():
    names = vocabulary()
    for text, message in {
        "nn.LSTM(4, 4).cuda().eval()(X)[0].sum().backward()": "only be called in training mode",
        "second(nn.GRU(4, 4).cuda()).backward()": "Double backwards is not supported",
        "nn.GRU(4, 4, 2).cuda()(X, G(2, 2, 4).transpose(0, 1))": "hx is not contiguous",
        "nn.GRU(4, 4).cuda()(X)[0].mul_(2).sum().backward()": "modified by an inplace operation",
    }.items():
        with pytest.raises(RuntimeError, match=message):
            eval(text, names)
        with torch.backends.cudnn.flags(enabled=False):
            assert outcome(text, names) == "ok"


@on_virtual_gpus()
def test_a_clash_names_the_argument_and_changes_nothing():
    target, state = torch.zeros(2, 2).cuda(), torch.cuda.get_rng_state()
    with pytest.raises(RuntimeError, match="mat2 is on cuda:1, different from other tensors on cuda:0"):
        target.addmm_(target + 1, torch.ones(2, 2, device=1))
    with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
        torch.binomial(target, torch.ones(2, 2))
    assert not target.any() and torch.equal(state, torch.cuda.get_rng_state())
