"""Notes how many of a module's tensors each state dict reaches, with its keys as they are and with other prefixes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from .._schema import LoadNote, Repair
from .._subject import frames
from .._torch_names import Hook
from .run import Run, here

_PREFIX = "module."


def install(run: Run) -> None:
    def load(original: Callable[..., Any], module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        if (
            not run.active
            or not isinstance(state_dict, Mapping)
            or frames.owner(sys._getframe(2)) is frames.Owner.TORCH
        ):
            return original(module, state_dict, *args, **kwargs)
        own = {
            name
            for name, _ in (
                *module.named_parameters(remove_duplicate=False),
                *module.named_buffers(remove_duplicate=False),
            )
        }
        choices = [
            state_dict,
            {str(key).removeprefix(_PREFIX): value for key, value in state_dict.items()},
            {_PREFIX + str(key): value for key, value in state_dict.items()},
        ]
        best = max(choices, key=lambda choice: len(own & choice.keys()))
        given = best if run.has(Repair.MATCH_KEYS) else state_dict
        run.note(
            LoadNote(
                module=id(getattr(module, "module", module)),
                tensors=len(own),
                reached=len(own & given.keys()),
                reachable=len(own & best.keys()),
                has_prefix=best is choices[1],
                site=here(),
            )
        )
        return original(module, given, *args, **kwargs)

    Hook.LOAD_STATE.wrap(load)
