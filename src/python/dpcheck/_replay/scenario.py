"""One model of a script, as a scenario: its calls are the batches."""

from __future__ import annotations

import dataclasses
import json
import math
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .._adapter.errors import ScenarioError
from .._adapter.model import Model
from .._adapter.scenario import Scenario
from .._adapter.values import Call
from .._capture import snapshot
from .._live.leaves import tensors
from .player import Place, Player, on_cpu
from .recording import Event, choose_calls, read_recording, went_wrong

# A batch is a call's arguments, and under this keyword the number of its turn, as text so that no cut touches it.
_TURN = ""


class Replay(Scenario):
    def __init__(self, folder: str, name: str) -> None:
        with open(os.path.join(folder, "settings.json"), encoding="utf-8") as file:
            settings = json.load(file)
        recording = read_recording(folder, name)
        self.folder, self.about = folder, recording.model
        checked, rest = choose_calls(recording.calls, settings["steps"])
        self.calls = checked + rest
        if self.about["error"]:
            raise ScenarioError(self.about["error"])
        sys.path[:] = self.about["search_path"]
        sys.dont_write_bytecode = True
        os.chdir(self.about["folder"])
        super().__init__({"model": None, "batches": None, "step": lambda model, batch, device: None})
        self.sees_loss, self.entry = False, self.about["entry"]
        self.read_attributes = recording.read
        # Without a number of its own, a large model gets fewer batches.
        self.steps = max(len(checked), 1) if settings["steps_given"] or len(checked) > settings["steps"] else None
        self._wrapper: Any = None
        if self.about["wrapper"]:
            self.strategies, self.wrap = [self.about["wrapper"]], self._wrap
        if self.about["wrapper"] == "dp":
            self.batch_dim = self.load_model(on_cpu)[1][2].get("dim", 0)

    def load_model(self, place: Place) -> Any:
        return snapshot.load(os.path.join(self.folder, self.about["file"]), place)

    def load_call(self, event: Event) -> Call:
        call: Call = snapshot.load(os.path.join(self.folder, event["arguments"]), on_cpu, keep_device_names=True)
        event["paths"] = set(tensors(call))
        return call

    def _batch(self, event: Event, turn: int) -> Call:
        call = self.load_call(event)
        return dataclasses.replace(call, kwargs={**call.kwargs, _TURN: str(turn)})

    def read_batches(self, seed: int) -> Iterator[Any]:
        return (self._batch(call, index) for index, call in enumerate(self.calls))

    def _place(self, device: torch.device) -> Place:
        """The script's own GPU becomes the trial's. Any other stays the one that the script named."""
        return lambda named: device if named.type == "cuda" and named.index == (self.about["device"] or 0) else named

    def _construct(self, device: torch.device) -> nn.Module:
        module, self._wrapper = self.load_model(self._place(device))
        built: nn.Module = module
        return built

    def _wrap(self, module: nn.Module, strategy: str, devices: list[int]) -> Any:
        """The script's own class of wrapper, without its constructor, whose arguments are not known."""
        cls, options, attributes = self._wrapper
        wrapper = cls.__new__(cls)
        if strategy == "dp":
            nn.DataParallel.__init__(wrapper, module, devices, dim=self.batch_dim)
            vars(wrapper).update(attributes | vars(wrapper))
            return wrapper
        device = torch.device("cuda", devices[0])
        moves = options.get("device_ids") or self.about["device"] is None
        options = {**options, "device_ids": [device] if moves else None, "output_device": None}
        options |= {"static_graph": False, "find_unused_parameters": False}
        DistributedDataParallel.__init__(wrapper, module.to(device), **options)
        vars(wrapper).update(attributes | vars(wrapper))
        return wrapper

    def _arrived(self, backward: Event, copies: Any) -> Any:
        """The gradients of the script's backward, without the factor that a GradScaler has put in."""
        found = snapshot.load(os.path.join(self.folder, backward["file"]), on_cpu) if "file" in backward else {}
        kept = {place: one.to_dense() for place, one in found.items() if place[1] not in copies}
        norm = math.hypot(*(float(one.abs().double().norm()) for one in kept.values()))
        return {place: one * 2.0 ** -math.frexp(norm)[1] for place, one in kept.items() if math.isfinite(norm)}

    def take_step(self, model: Model, batch: Any) -> None:
        player = Player(self.folder, model, self._place(model.device), self.about["device"] is not None)
        kwargs = {name: value for name, value in batch.kwargs.items() if name != _TURN}
        self._repeat_call(
            player, model, self.calls[int(batch.kwargs[_TURN])], dataclasses.replace(batch, kwargs=kwargs)
        )

    def _repeat_call(self, player: Player, model: Model, event: Event, call: Call) -> None:
        if "paths" not in event:
            model.session.aside(lambda: self.load_call(event))
        # One call is only a part of a step, so what DDP makes of the whole step is checked live.
        by_hand = self.about["wrapper"] == "ddp"
        if by_hand:
            model.wrapped.require_forward_param_sync = True
        output = player.call(event, call, synchronised=not by_hand)
        untrained = not any("backward" in call for call in self.calls)
        if "backward" not in event and not untrained and not went_wrong(event):
            return
        backward = event.get("backward", {"site": event["site"]})
        fits = model.settings.strategy == "dp"  # ranks have other rows than the script had
        arrived = model.session.aside(lambda: self._arrived(backward if fits else {}, event.get("copies", ())))
        player.backward(backward, {event["call"]: output}, arrived)
        if by_hand:
            player.average_gradients()


def load(folder: bytes, name: str) -> Scenario:
    return Replay(os.fsdecode(folder), name)
