"""Composes the text of a saved scenario from one model's captured calls."""

from __future__ import annotations

import inspect
import os
import re
import textwrap
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils.rnn import PackedSequence

from .._capture.hooks import BUILT_WITH
from .._live.leaves import leaves
from . import templates
from .expressions import ATOMS, Expressions, called, listed
from .origins import CannotSave, Origins, is_name
from .recording import Event
from .sample import Sample

_MOST_BATCHES = 3
_PLACEMENT = ("device_ids", "output_device")


def _block(head: str, statements: list[str]) -> str:
    return f"{head}:\n" + textwrap.indent("\n".join(statements), "    ")


def _in_here(path: str | Path, folder: Path) -> str:
    parts = Path(os.path.relpath(os.path.realpath(path), folder)).parts
    ups = parts.count("..")
    return "HERE" + ".parent" * ups + (f" / {'/'.join(parts[ups:])!r}" if parts[ups:] else "")


class ScenarioText:
    def __init__(self, sample: Sample, origins: Origins) -> None:
        self._sample, self._origins = sample, origins
        self.saved: dict[str, Any] = {}  # for the file of tensors
        self._entry = sample.about["entry"] if sample.event["direct"] is None else ""
        self._functions = [*self._model(), *self._wrap(), *self._batches_and_step()]
        self._before, self._after = self._globals()

    def _expressions(self, own: str, places: bool = True) -> Expressions:
        """`own` names the GPU that the model was on."""
        home = self._sample.about["device"]

        def device(index: int) -> str:
            return own if index == home and own else f"torch.device('cuda', {index})"

        return Expressions(self._origins, self.saved, device, self._sample.gpu_of if places else None)

    def _model(self) -> list[str]:
        module, event, values = self._sample.module, self._sample.event, self._expressions("device")
        classes = []
        if self._entry:
            if not is_name(self._entry):
                raise CannotSave(f"the method {self._entry!r} cannot be called by its name")
            base, local = self._origins.name_of(type(module)), self._origins.imported("threading", "local")
            classes.append(templates.THROUGH_ENTRY.format(base=base, method=self._entry, local=local))
        built = values.constructed(module, "the model", "ThroughEntry" if self._entry else "")
        dtypes = {one.dtype for one in module.parameters() if one.is_floating_point()}
        if len(dtypes) == 1 and dtypes != {torch.float32}:
            built += f".to({dtypes.pop()})"
        changes = []
        if set(event["evaluating"]) >= {path for path, _ in module.named_modules()}:
            built += ".eval()"
        elif event["evaluating"]:
            paths = values.write(event["evaluating"], "evaluating")
            changes.append(_block(f"for name in {paths}", ["module.get_submodule(name).training = False"]))
        if event["frozen"]:
            names = values.write(event["frozen"], "frozen")
            changes.append(_block(f"for name in {names}", ["module.get_parameter(name).requires_grad = False"]))
        body = [*values.statements, *([f"module = {built}", *changes] if changes else [])]
        body.append(f"return {'module' if changes else built}")
        uses_device = re.search(r"(?<![.'])\bdevice\b(?![='])", "\n".join(body))
        return [*classes, _block(f"def model({'device' if uses_device else ''})", body)]

    def _wrap(self) -> list[str]:
        if self._sample.wrapper is None:
            return []
        cls, options, attributes = self._sample.wrapper
        standard = nn.DataParallel if issubclass(cls, nn.DataParallel) else DistributedDataParallel
        values = self._expressions("torch.device('cuda', devices[0])")
        values.known[id(self._sample.module)] = "model"
        if cls.__init__ is standard.__init__:
            defaults = {key: one.default for key, one in inspect.signature(standard).parameters.items()}
            options = {"dim": self._sample.batch_dim} | options
            kwargs = {key: one for key, one in options.items() if key not in _PLACEMENT and one != defaults[key]}
            if cls is standard and not kwargs:
                return []
            args = ["model", "devices"]
        else:
            given, kwargs = attributes[BUILT_WITH]
            gpus = [attributes.get("device_ids"), options.get("device_ids")]
            args = ["devices" if type(one) is list and one in gpus else values.write(one, "wrap") for one in given]
        named = {key: values.write(one, key) for key, one in kwargs.items() if key not in _PLACEMENT}
        named |= {key: text for key, text in zip(_PLACEMENT, ("devices", "devices[0]"), strict=True) if key in kwargs}
        wrapper = called(self._origins.name_of(cls), args, named)
        return [_block("def wrap(model, strategy, devices)", [*values.statements, f"return {wrapper}"])]

    def _call(self, event: Event) -> tuple[str, dict[str, Any]]:
        """The call as `step` makes it, and the batch that it takes its data from."""
        values, call, gpu_of = self._expressions("device"), self._sample.call(event), self._sample.gpu_of
        home: int | None = self._sample.about["device"]
        batch: dict[str, Any] = {}

        def place(one: Any) -> int | None:
            if isinstance(one, torch.device):
                return one.index
            if isinstance(one, nn.Module):
                return home
            one = one.data if isinstance(one, PackedSequence) else one
            return gpu_of(one) if isinstance(one, torch.Tensor) else None

        def argument(value: Any, name: str) -> str:
            if type(value) in ATOMS or isinstance(value, torch.device):
                return values.write(value, name)
            in_list = set(map(place, value)) if type(value) is list and all(map(torch.is_tensor, value)) else set()
            item = f"batch[{name!r}]"
            if (index := place(value)) is not None:
                text = f"{item}.to({values.device(index)})"
            elif all(place(leaf) is None for leaf in leaves(value).values()):
                text = item
            elif len(in_list) == 1 and (index := in_list.pop()) is not None:
                text = f"[one.to({values.device(index)}) for one in {item}]"
            else:
                return values.composed(value, name, argument)
            batch[name] = value
            return text

        way = [] if event["direct"] is None else ["module", *filter(None, event["direct"].split("."))]
        callee = "model" + "".join(f".{one}" if is_name(one) else f".get_submodule({one!r})" for one in way)
        args = [argument(one, name) for one, name in zip(call.args, call.names, strict=True)]
        kwargs = {name: argument(one, name) for name, one in call.kwargs.items()}
        return called(callee, args, kwargs), batch

    def _batches_and_step(self) -> list[str]:
        event, values = self._sample.event, self._expressions("device", places=False)
        text, first = self._call(event)
        others = map(self._call, self._sample.like_calls())
        batches = [first, *(batch for call, batch in others if call == text)][:_MOST_BATCHES]
        written = [
            listed("{", [f"{name!r}: {values.write(one, name)}" for name, one in batch.items()], "}")
            for batch in batches
        ]
        contexts = [] if event["gradients"] else ["torch.no_grad()"]
        contexts += [f"torch.autocast('cuda', torch.{event['autocast']})"] if event["autocast"] else []
        body = [f"output = {text}" if event["gradients"] else text]
        body = [_block(f"with {', '.join(contexts)}", body)] if contexts else body
        return [
            _block("def batches()", [*values.statements, "return " + listed("[", written, "]")]),
            _block("def step(model, batch, device)", body + [templates.LOSS] * event["gradients"]),
            *[templates.STAND_IN_LOSS] * event["gradients"],
        ]

    def _globals(self) -> tuple[list[str], list[str]]:
        """As captured. Those that are made of the script's own classes can be set only after its definitions."""
        before: list[str] = []
        after: list[str] = []
        if self._origins.script is not None and self._origins.runs_definitions:
            # Under DDP each rank has its own value, which is its current GPU.
            values = self._expressions("torch.device('cuda')" if self._sample.about["world"] > 1 else "")
            for name, value in self._origins.script.computed_globals().items():
                count = len(self._origins.owners)
                text = values.write(value, name)
                if values.statements or count < len(self._origins.owners):
                    after += [*values.statements, f"script.{name} = {text}"]
                    values.statements.clear()
                else:
                    before.append(f"{name!r}: {text}")
        return before, after

    def text(self, tensors: Path, search_path: list[str]) -> str:
        folder, script, sample = tensors.parent, self._origins.script, self._sample
        helpers, made = [], []
        if script is not None and self._origins.runs_definitions:
            name = ".".join(filter(None, [script.package, "dpcheck_script"]))
            given = [_in_here(script.path, folder), repr(name)]
            named = {"needed": repr(sorted(self._origins.from_script)), "captured": listed("{", self._before, "}")}
            helpers, made = [templates.DEFINITIONS], ["script = " + called("definitions", given, named), *self._after]
        settings = [f"SAVED = torch.load({_in_here(tensors, folder)}, weights_only=True)"]
        settings += [f"strategies = [{sample.about['wrapper']!r}]"] if sample.about["wrapper"] else []
        settings += [f"batch_dim = {sample.batch_dim}"] if sample.batch_dim else []
        settings += [templates.ACCEPT] if sample.has_rowless_output else []
        code = "\n".join([*made, *self._functions])
        folders = listed("sys.path[:0] = [", [f"str({_in_here(one, folder)})" for one in search_path], "]")
        top = [
            templates.HEADING,
            "\n".join(f"import {one}" for one in (["ast", "sys", "types"] if helpers else ["sys"]))
            + "\nfrom pathlib import Path",
            "import torch" + ("\nfrom torch import nn" if re.search(r"\bnn\.", code) else ""),
            f"HERE = Path(__file__).resolve().parent\n{folders}",
            "\n".join(self._origins.statements()),
            "\n".join(settings),
        ]
        helpers += [templates.RESTORED] if "restored(" in code else []
        blocks = ["\n\n".join(filter(None, top)), *helpers, "\n".join(made), *self._functions]
        return "\n\n\n".join(filter(None, blocks)) + "\n"
