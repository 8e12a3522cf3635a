"""Finds, in the script's own graph, which outputs its loss uses, and which parameters it uses past the model."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any

import torch

_KEY = "dpcheck"


@dataclasses.dataclass
class Output:
    call: int
    path: str
    index: int | None  # among its node's outputs; None for the base of a view
    inputs: list[Any]  # the edges that lead out of the call


def _edge(tensor: torch.Tensor) -> tuple[Any, int]:
    edge = torch.autograd.graph.get_gradient_edge(tensor)
    return edge.node, edge.output_nr


def edges(tensors: Iterable[Any]) -> list[tuple[Any, int]]:
    return [_edge(one) for one in tensors if isinstance(one, torch.Tensor) and one.requires_grad]


def tag(call: int, outputs: dict[str, torch.Tensor], inputs: list[Any]) -> None:
    """The tags live in the graph, so they keep nothing alive that the script has let go."""
    for path, tensor in outputs.items():
        # Changing a view in place gives it a new node, which leads to that of its base.
        for one, index in ((tensor, tensor.output_nr), (tensor._base, None)):
            node: Any = None if one is None else one.grad_fn
            if node is not None and all(node is not source for source, _ in inputs):
                node.metadata.setdefault(_KEY, []).append(Output(call, path, index, inputs))


def trace(roots: Iterable[Any]) -> tuple[list[tuple[Any, Output]], list[torch.Tensor]]:
    """The outputs that a backward from `roots` reaches, each with its node, and the leaves that it reaches outside."""
    reached: list[tuple[Any, Output]] = []
    outside: list[torch.Tensor] = []
    waiting, seen = edges(roots), set()
    while waiting:
        edge = node, index = waiting.pop()
        if node is None or edge in seen:
            continue
        seen.add(edge)
        outputs = [one for one in node.metadata.get(_KEY, ()) if one.index in (index, None)]
        reached += [(node, output) for output in outputs]
        waiting += outputs[0].inputs if outputs else node.next_functions
        if node.name() == "torch::autograd::AccumulateGrad":
            outside.append(node.variable)
    return reached, outside
