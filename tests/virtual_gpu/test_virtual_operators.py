"""PyTorch's own operator samples, against what an H100 did with them.

A row of tables/operators.tsv is an outcome, an operator and a case. The case is a dtype, or `cpu:K` for float32 with
the K-th tensor left on the CPU. For plain float32, `ok` also means that results and gradients are the CPU's.
"""

import contextlib
import importlib.util
import itertools
import warnings
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from virtual_process import on_virtual_gpus

from dpcheck import virtual_gpu

# Direct calls of kernels that only CUDA has.
REFUSED = {
    "torch._scaled_mm_v2 float16: error, not ok",
    "torch._scaled_mm_v2 int64: error, not ok",
    "torch.ops.aten._flash_attention_forward float16: error, not ok",
    "torch.ops.aten._efficient_attention_forward float16: error, not ok",
}


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if torch.is_tensor(leaf)]


def choose_sample(operator, case):
    """As when the table was recorded: of the first eight, the fullest."""
    torch.manual_seed(0)
    dtype = torch.float32 if case.startswith("cpu:") else getattr(torch, case)
    samples = operator.sample_inputs("cpu", dtype, requires_grad=case == "float32" and operator.supports_autograd)
    candidates = [((sample.input, *sample.args), sample.kwargs) for sample in itertools.islice(samples, 8)]
    return max(candidates, key=lambda one: (all(x.numel() for x in tensors_in(one)), len(tensors_in(one))))


def evaluate(operator, sample, device, left_behind=None):
    def place(x):
        return x if x is left_behind else x.detach().to(device, copy=True).requires_grad_(x.requires_grad)

    args, kwargs = tree_map_only(torch.Tensor, place, sample)
    values = tensors_in(operator(*args, **kwargs))
    leaves = [x for x in tensors_in((args, kwargs)) if x.requires_grad]
    terms = [y.to_dense().abs().sum() for y in values if y.requires_grad]
    if leaves and terms:
        values += tensors_in(torch.autograd.grad(sum(terms), leaves, allow_unused=True))
    return [y.detach().cpu().to_dense() for y in values]


def outcome(operator, case):
    sample = choose_sample(operator, case)
    left_behind = tensors_in(sample)[int(case.removeprefix("cpu:"))] if case.startswith("cpu:") else None
    try:
        values = evaluate(operator, sample, "cuda", left_behind)
        references = evaluate(operator, sample, "cpu") if case == "float32" else []
    except Exception:
        return "error"
    for value, reference in zip(values, references, strict=False):
        if value.shape != reference.shape or not torch.allclose(value.cdouble(), reference.cdouble(), 1e-2, 1e-3, True):
            return "differs"
    return "ok"


@pytest.mark.skipif(not torch.__version__.startswith("2.11."), reason="the table is of torch 2.11's samples")
@pytest.mark.skipif(not importlib.util.find_spec("expecttest"), reason="torch's samples need expecttest")
@on_virtual_gpus()
def test_every_disagreement_is_a_refusal():
    warnings.simplefilter("ignore")
    from torch.testing import _utils

    _utils.freeze_rng_state = contextlib.nullcontext  # as when the table was recorded
    from torch.testing._internal.common_methods_invocations import op_db

    operators = {operator.full_name: operator for operator in op_db}
    rows = [line.split("\t") for line in (Path(__file__).parent / "tables/operators.tsv").read_text().splitlines()]
    wrong = {}
    for want, name, case in rows:
        got, refusal = outcome(operators[name], case), virtual_gpu.take_refusal()
        if got != want:
            wrong[f"{name} {case}: {got}, not {want}"] = refusal
    assert set(wrong) == REFUSED and all(wrong.values()), wrong
