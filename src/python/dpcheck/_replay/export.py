"""`--save-scenario`: writes a plain scenario from one captured model, or says in a sentence why it cannot."""

from __future__ import annotations

import io
import os
import sys
import types
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import nn

from .._adapter import frames
from .._adapter.errors import ScenarioError
from .origins import CannotSave, Origins, Script
from .sample import OnCpu, Sample
from .scenario import Replay
from .scenario_text import ScenarioText

_MOST_CHARACTERS = 40_000


def _first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0]


def _compose(sample: Sample) -> ScenarioText:
    """How the script's classes are reached depends on all of them, and the globals that they use may bring more."""
    origins, known = Origins(), set[Any]()
    while True:
        scenario = ScenarioText(sample, origins)
        if known.issuperset(names := [owner.__qualname__ for owner in origins.owners]):
            return scenario
        known.update(names)
        origins = Origins(Script(origins.owners, sample.sites))


def _layout(module: nn.Module) -> dict[str, Any]:
    return {name: None if nn.parameter.is_lazy(one) else list(one.shape) for name, one in module.named_parameters()}


def _compare(built: nn.Module, captured: nn.Module) -> None:
    new, old = _layout(built), _layout(captured)
    for name in old | new:
        if name not in new or name not in old or (new[name] != old[name] and None not in (new[name], old[name])):
            raise CannotSave(
                f"the script changes the model after building it: the parameter {name!r} is "
                f"{new.get(name, 'absent')} when built, and {old.get(name, 'absent')} when called"
            )


def _verify(text: str, file: Path, tensors: Path, data: bytes, sample: Sample) -> None:
    scenario = sys.modules["dpcheck_scenario"] = types.ModuleType("dpcheck_scenario")
    scenario.__file__ = str(file)
    plain_load, cpu = torch.load, torch.device("cpu")

    def load(f: Any, *args: Any, **kwargs: Any) -> Any:
        return plain_load(io.BytesIO(data) if f == tensors else f, *args, **kwargs)

    problem = "the model cannot be built outside the script"
    try:
        with OnCpu(), mock.patch.object(torch, "load", load):
            exec(compile(text, file, "exec", dont_inherit=True), vars(scenario))
            module = scenario.model(*[cpu][: scenario.model.__code__.co_argcount])
            batch = scenario.batches()[0]
            problem = "the script changes the model after building it, and as built it cannot take the call"
            if not any(map(nn.parameter.is_lazy, module.parameters())):
                _compare(module, sample.module)
            if sample.runs_on_cpu:
                scenario.step(nn.DataParallel(module), batch, cpu)
            _compare(module, sample.module)
    except CannotSave:
        raise
    except (Exception, SystemExit) as error:
        raise CannotSave(f"{problem} ({_first_line(error)})") from error


def save(folder: str, model: str, name: str) -> None:
    file = Path(name).parent.resolve() / Path(name).name
    tensors = file.with_suffix(".tensors.pt")
    own_path = list(sys.path)
    sample = Sample(Replay(os.path.abspath(folder), model))
    first, *rest = sample.about["search_path"]
    added = [one for one in rest if one not in own_path and os.path.isdir(one)]
    search_path = [one for one in [first, *added] if frames.owner_of(os.path.join(one, "_")) is frames.Owner.USER]
    scenario = _compose(sample)
    text = scenario.text(tensors, list(dict.fromkeys(search_path)))
    if len(text) > _MOST_CHARACTERS:
        raise CannotSave(f"the arguments of the model and its calls would take {len(text):,} characters of Python")
    data = io.BytesIO()
    torch.save(scenario.saved, data)
    sys.path[:] = own_path
    _verify(text, file, tensors, data.getvalue(), sample)
    saved = Path(folder, "saved")
    saved.mkdir(exist_ok=True)
    (saved / tensors.name).write_bytes(data.getvalue())
    (saved / file.name).write_bytes(text.encode())


def main(arguments: list[str]) -> None:
    """Takes the capture's folder, the model's id and the file. Whatever the user's code prints is dropped."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    answer, nowhere = os.dup(1), os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    folder, model, name = arguments
    sys.argv = [name]
    try:
        return save(folder, model, name)
    except (CannotSave, ScenarioError) as error:
        reason = str(error)
    except RecursionError:
        reason = "an argument of the model or of its call contains itself"
    except OSError as error:
        reason = f"{error.filename or name}: {error.strerror}"
    except Exception as error:
        reason = f"the captured values cannot be written as Python ({_first_line(error)})"
    os.write(answer, reason.encode(errors="backslashreplace"))
    sys.exit(1)
