"""Which of the script's models a call belongs to."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from .._adapter.wrappers import WRAPPERS, holds_wrapper
from .._live.journal import Journal
from .methods import Methods, redirected_method
from .watched import Watched

_MOST_UNWRAPPED = 16  # a script may build a module anew for every call


class Models:
    def __init__(self, journal: Journal, methods: Methods, entry: str) -> None:
        self._journal, self._methods, self._entry = journal, methods, entry
        self._known: dict[tuple[int, str], Watched] = {}

    def all(self) -> list[Watched]:
        return list(self._known.values())

    def add_wrapper(self, wrapper: Any, built_with: Any = None) -> Watched:
        """Ranks build their wrappers in the same order, so the count names the same model on each."""
        # `DataParallel(model)(x)` makes a new one in every step.
        for known in self._wrapped() if isinstance(wrapper, nn.DataParallel) else ():
            if known.module is wrapper.module and type(known.wrapper) is type(wrapper):
                known.wrapper = wrapper
                return known
        model = Watched(self._journal, f"w{len(self._wrapped())}", wrapper.module, wrapper, built_with)
        return self._known.setdefault((id(wrapper), ""), model)

    def _wrapped(self) -> list[Watched]:
        return [model for model in self._known.values() if model.kind and not model.entry]

    def find(self, called: nn.Module, method: str) -> tuple[Watched, str | None] | None:
        """The model, and if the call goes past its wrapper, the way from its module to what is called."""
        if isinstance(called, WRAPPERS):
            return self._of_wrapper(called), None
        for model in self._wrapped():
            for path, part in model.module.named_modules():
                if part is called:
                    # Evaluating on the module itself is the usual way to keep the other GPUs out of it.
                    if not torch.is_grad_enabled() or (not method and self._methods.discover(called, True)):
                        return None
                    return model, ".".join(filter(None, [path, method]))
        return self._unwrapped(called, method)

    def _of_wrapper(self, wrapper: Any) -> Watched:
        model = next((one for one in self._wrapped() if one.wrapper is wrapper), None) or self.add_wrapper(wrapper)
        entry = redirected_method(wrapper.module)
        if entry and (id(wrapper), entry) not in self._known:
            self._known[id(wrapper), entry] = model.through(entry)
        return self._known[id(wrapper), entry] if entry else model

    def _unwrapped(self, called: nn.Module, method: str) -> tuple[Watched, None] | None:
        if self._entry:
            names = {f"{cls.__name__}.{method or 'forward'}" for cls in type(called).__mro__}
            if self._entry not in names:
                return None
        if (id(called), method) not in self._known:
            count = sum(not model.kind for model in self._known.values())
            if next(called.parameters(), None) is None or holds_wrapper(called):
                return None
            if count >= _MOST_UNWRAPPED or (not self._entry and not method and self._methods.discover(called, False)):
                return None
            model = Watched(self._journal, f"u{count}", called, None)
            self._known[id(called), method] = model.through(method) if method else model
        return self._known[id(called), method], None
