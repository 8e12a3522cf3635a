"""The CPU is the reference for every value computed on a virtual GPU."""

import copy

import torch
from torch.utils._pytree import tree_leaves, tree_map_only


def assert_same_as_cpu(module, *inputs, call=None, **tolerances):
    """Outputs, gradients and buffers on cuda:1 must be the CPU's."""

    def run(device):
        model = copy.deepcopy(module).to(device)
        moved = tree_map_only(torch.Tensor, lambda x: x.to(device, copy=True), inputs)
        floats = [x.requires_grad_() for x in tree_leaves(moved) if torch.is_tensor(x) and x.is_floating_point()]
        outputs = [y for y in tree_leaves(call(model, *moved) if call else model(*moved)) if torch.is_tensor(y)]
        assert all(y.device == torch.device(device) for y in outputs)
        sum(y.sin().sum() for y in outputs if y.requires_grad).backward()
        return outputs, [x.grad for x in (*floats, *model.parameters())], list(model.buffers())

    torch.testing.assert_close(run("cuda:1"), run("cpu"), check_device=False, **tolerances)
