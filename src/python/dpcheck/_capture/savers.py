"""Sends to the shadow folder what libraries save and load by compiled code, which no function of Python's sees."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from ..virtual_gpu._rebind import when_imported
from .shadow_tree import ShadowTree

Function = Callable[..., Any]


def protect_libraries(shadow: ShadowTree) -> None:
    when_imported("safetensors", functools.partial(_protect_safetensors, shadow))
    when_imported("tokenizers", functools.partial(_protect_tokenizers, shadow))


def protect_torch(shadow: ShadowTree, torch: Any) -> None:
    save, load = shadow.for_saving, shadow.for_reading
    torch.save = torch.serialization.save = _routed(torch.save, 1, "f", save)
    torch.load = torch.serialization.load = _routed(torch.load, 0, "f", load)
    torch.jit.load = torch.jit._serialization.load = _routed(torch.jit.load, 0, "f", load)
    for scripted in (torch._C.ScriptModule, torch._C.ScriptFunction):  # where every TorchScript save ends
        scripted.save = _routed(scripted.save, 1, "filename", save)
    if export := sys.modules.get("torch.export"):
        vars(export).update(save=_routed(export.save, 1, "f", save), load=_routed(export.load, 0, "f", load))


def _protect_safetensors(shadow: ShadowTree, package: Any) -> None:
    package.serialize_file = _routed(package.serialize_file, 1, "filename", shadow.for_saving)
    package.serialize_file.__module__ = package.__name__
    original = package.safe_open
    opener = _routed(original, 0, "filename", shadow.for_reading)

    class StandIn(type):
        """The compiled class allows no subclass, and a function would break isinstance and `safe_open | None`."""

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return opener(*args, **kwargs)

        def __instancecheck__(cls, instance: Any) -> bool:
            return isinstance(instance, original)

    package.safe_open = StandIn("safe_open", (), {"__module__": package.__name__, "__doc__": original.__doc__})


def _protect_tokenizers(shadow: ShadowTree, package: Any) -> None:
    """Hugging Face puts a tokenizer into each checkpoint, by compiled code."""

    def for_writing(name: Any) -> Any:
        return shadow.for_opening(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, binary=False)

    tokenizer = package.Tokenizer
    tokenizer.save = _routed(tokenizer.save, 1, "path", for_writing)
    tokenizer.from_file = staticmethod(_routed(tokenizer.from_file, 0, "path", shadow.for_reading))


def _routed(function: Function, position: int, keyword: str, route: Function) -> Function:
    def routed_name(name: Any) -> Any:
        return route(name) if isinstance(name, str | os.PathLike) else name

    @functools.wraps(function, updated=())
    def routed(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            args = (*args[:position], routed_name(args[position]), *args[position + 1 :])
        elif keyword in kwargs:
            kwargs[keyword] = routed_name(kwargs[keyword])
        return function(*args, **kwargs)

    return routed
