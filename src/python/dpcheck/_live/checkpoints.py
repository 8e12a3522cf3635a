"""Notes how many of a module's tensors each state dict reaches, and how much of the file behind it arrives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from .._adapter import frames
from .._schema import LoadEntry, Repair
from .._torch_names import Hook
from ..virtual_gpu._rebind import around, when_imported
from .leaves import dictionaries
from .run import Run, here

_PREFIX = "module."
_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_VALUES_KEPT = 16  # of each tensor in a file


def _without_wrappers(key: Any) -> str:
    return ".".join(part for part in str(key).split(".") if part not in _WRAPPERS)


def _outline(tensor: torch.Tensor) -> tuple[Any, torch.Tensor]:
    return tensor.shape, tensor.detach().flatten()[:_VALUES_KEPT].to("cpu", torch.float64, copy=True)


def _is_data(value: Any) -> bool:
    is_plain = type(value) in (torch.Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_meta
    return is_plain and value.is_floating_point()


class Checkpoints:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._file: list[dict[str, tuple[Any, torch.Tensor]]] = []  # that was read last: its dictionaries
        Hook.LOAD_STATE.wrap(self._load_state)
        Hook.LOAD.wrap(self._read)
        when_imported("safetensors.torch", lambda module: around(module, "load_file", self._read))

    def _read(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        loaded = original(*args, **kwargs)
        if self._run.watches:
            self._file = self._run.aside(
                lambda: [
                    {_without_wrappers(key): _outline(value) for key, value in one.items() if _is_data(value)}
                    for one in dictionaries(loaded)
                ]
            )
        return loaded

    def _count_arrived(self, module: nn.Module) -> tuple[int, int]:
        """How many of the file's tensors fit the module, and how many it now has. A file may hold several models."""
        own = {_without_wrappers(name): _outline(one) for name, one in module.named_parameters() if _is_data(one)}
        fitting = [
            [(values, own[name][1]) for name, (shape, values) in saved.items() if name in own and own[name][0] == shape]
            for saved in self._file
        ]
        # Tensors of zeros or ones match by chance, so they do not count.
        telling = [[pair for pair in pairs if pair[0].unique().numel() > 1] for pairs in fitting]
        arrived = sum(torch.allclose(*pair, rtol=1e-2) for pairs in telling for pair in pairs)
        return max(map(len, telling), default=0), arrived

    def _load_state(
        self, original: Callable[..., Any], module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any
    ) -> Any:
        run = self._run
        if not run.active or not isinstance(state_dict, Mapping) or frames.caller() is frames.Owner.TORCH:
            return original(module, state_dict, *args, **kwargs)
        named = *module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)
        own = {name for name, _ in named}
        choices = [
            state_dict,
            {str(key).removeprefix(_PREFIX): value for key, value in state_dict.items()},
            {_PREFIX + str(key): value for key, value in state_dict.items()},
        ]
        best = max(choices, key=lambda choice: len(own & choice.keys()))
        given = best if run.has(Repair.MATCH_KEYS) else state_dict
        entry = LoadEntry(
            module=id(getattr(module, "module", module)),
            tensors=len(own),
            reached=len(own & given.keys()),
            reachable=len(own & best.keys()),
            has_prefix=best is choices[1],
            offered=0,
            arrived=0,
            site=here(),
        )
        try:
            before = run.aside(lambda: _outlines(module)) if self._file else []
            result = original(module, given, *args, **kwargs)
            # A load that changes the module has taken its weights from somewhere else.
            if self._file and run.aside(lambda: _are_alike(before, _outlines(module))):
                entry.offered, entry.arrived = run.aside(lambda: self._count_arrived(module))
            return result
        finally:
            self._file = []
            run.note(entry)


def _outlines(module: nn.Module) -> list[torch.Tensor]:
    return [_outline(one)[1] for one in module.parameters() if _is_data(one)]


def _are_alike(ones: list[torch.Tensor], others: list[torch.Tensor]) -> bool:
    return len(ones) == len(others) and all(map(torch.equal, ones, others))
