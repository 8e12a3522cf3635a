"""A GPU's generator gives other numbers than the CPU's from the same seed, and every run needs the same weights."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

_DRAWS = ("rand", "uniform", "normal", "log_normal", "bernoulli", "multinomial", "exponential", "cauchy", "poisson")


def generator_states() -> list[list[int]]:
    """Changes with every draw on a GPU."""
    return [state.tolist() for state in torch.cuda.get_rng_state_all()]


class DrawOnCpu(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes seconds.

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tensors = [value for value in (kwargs.get("out"), *args) if isinstance(value, torch.Tensor)]
        device = kwargs.get("device") or (tensors[0].device if tensors else torch.device("cpu"))
        if device.type != "cuda" or not operator.__name__.startswith(_DRAWS) or kwargs.get("generator") is not None:
            return operator(*args, **kwargs)
        args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.cpu, (args, kwargs))
        drawn = operator(*args, **tree_map_only(torch.device, lambda _: torch.device("cpu"), kwargs))
        return tensors[0].copy_(drawn) if operator._schema.is_mutable else drawn.to(device)
