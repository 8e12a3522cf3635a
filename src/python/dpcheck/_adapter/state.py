"""Puts back what a forward pass or a step has written."""

from __future__ import annotations

import copy
from collections.abc import Callable, MutableMapping
from typing import Any

import torch

OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))


def _save_in_place(value: Any) -> Callable[[], None] | None:
    if isinstance(value, torch.Tensor) and not value.requires_grad:
        data = value.detach().clone()
        # Swapping the data leaves the version as it is, so a backward that is still to come does not object.
        return lambda: setattr(value, "data", data.clone())
    if type(value) in (list, dict, set):
        items = copy.copy(value)

        def refill() -> None:
            value.clear()
            (value.extend if isinstance(value, list) else value.update)(items)

        return refill
    return None


def save_names(names: MutableMapping[str, Any], wanted: Callable[[str, Any], bool]) -> Callable[[], None]:
    """Saves the wanted entries one level deep. Restoring also removes wanted entries that were added since."""
    saved = {name: value for name, value in names.items() if wanted(name, value)}
    contents = [restore for value in saved.values() if (restore := _save_in_place(value))]

    def restore_names() -> None:
        for name in [name for name, value in names.items() if name not in saved and wanted(name, value)]:
            del names[name]
        names.update(saved)
        for restore in contents:
            restore()

    return restore_names


def save_module(root: torch.nn.Module) -> Callable[[], None]:
    def is_state(name: str, _: Any) -> bool:
        return name not in OF_EVERY_MODULE and not name.startswith(("_flat_weight", "_dpcheck"))

    # The wrapper's own bookkeeping is not the model's state.
    modules = [one for one in root.modules() if not isinstance(one, torch.nn.parallel.DistributedDataParallel)]
    eager = [one for one in modules if not isinstance(one, torch.jit.ScriptModule)]
    parts = [save_names(names, is_state) for one in eager for names in (vars(one), one._buffers)]
    # A scripted module's dictionaries are not its own, so only the values of its buffers are put back.
    parts += [save_names(dict(one.named_buffers(recurse=False)), is_state) for one in modules if one not in eager]

    def restore_module() -> None:
        for restore in parts:
            restore()

    return restore_module
