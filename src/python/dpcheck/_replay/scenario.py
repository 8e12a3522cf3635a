"""One model of a script, as a scenario: its calls are the batches."""

from __future__ import annotations

import collections
import dataclasses
import json
import math
import os
import sys
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .._capture import snapshot
from .._capture.leaves import map_leaves, tensors
from .._capture.pace import DEFAULT_STEPS
from .._subject.errors import ScenarioError
from .._subject.model import Model
from .._subject.scenario import Scenario
from .._subject.values import Call
from .player import Place, Player, on_cpu
from .steps import Event, Rank, Step, choose_calls, kind_of, read_ranks, went_wrong

# A batch is a call's arguments, and under this keyword the number of its turn, as text so that no cut touches it.
_TURN = ""


@dataclasses.dataclass
class Turn:
    """One batch: the call that stands for it, and under DDP the step of each rank."""

    call: Event
    rank: int
    steps: list[Step]


def _turns_of_ranks(ranks: list[Rank]) -> list[Turn]:
    chosen: collections.Counter[str] = collections.Counter()
    turns: list[Turn] = []
    for steps in zip(*(rank.steps for rank in ranks), strict=True):
        calls = [Turn(call, rank, list(steps)) for rank, step in enumerate(steps) for call in step.of("call")]
        if calls:
            # Where one rank raises in a call, the others raise only later, for want of it.
            turns.append(min(calls, key=lambda turn: (_interest(turn), chosen[kind_of(turn.call)])))
            chosen[kind_of(turns[-1].call)] += 1
        elif turns and any(not event["finished"] or event.get("raised") for one in steps for event in one.events):
            for earlier, step in zip(turns[-1].steps, steps, strict=True):
                earlier.events += step.events
    return turns


def _interest(turn: Turn) -> tuple[bool, ...]:
    call = turn.call
    return not call.get("raised"), not went_wrong(call), call["direct"] is not None, not call["gradients"]


class Replay(Scenario):
    def __init__(self, folder: str, name: str) -> None:
        with open(os.path.join(folder, "settings.json"), encoding="utf-8") as file:
            given = json.load(file)["steps"]
        self.folder, self.ranks = folder, read_ranks(folder, name)
        self.about = self.ranks[0].model
        if len(self.ranks) > 1:
            self.turns = _turns_of_ranks(self.ranks)
            steps = len(self.turns)
        else:
            checked, rest = choose_calls(self.ranks[0], given or DEFAULT_STEPS)
            self.turns, steps = [Turn(call, 0, []) for call in checked + rest], len(checked)
        if self.about["error"]:
            raise ScenarioError(self.about["error"])
        sys.path[:] = self.about["search_path"]
        sys.dont_write_bytecode = True
        os.chdir(self.about["folder"])
        super().__init__({"model": None, "batches": None, "step": lambda model, batch, device: None})
        self.sees_loss, self.entry = False, self.about["entry"]
        self.read_attributes = self.ranks[0].read
        # Without a number of its own, a large model gets fewer batches.
        self.steps = max(steps, 1) if given or steps > DEFAULT_STEPS else None
        self._wrapper: Any = None
        if self.about["wrapper"]:
            self.strategies, self.wrap = [self.about["wrapper"]], self._wrap
        if self.about["wrapper"] == "dp":
            self.batch_dim = self.load_model(on_cpu)[1][2].get("dim", 0)
        if len(self.ranks) > 1:
            self.recorded_ranks, self.shard = len(self.ranks), self._own_part
            self.shard_place = _place_of(self.turns[0].call) if self.turns else None
        self._recorded = False

    def load_model(self, place: Place, rank: int = 0) -> Any:
        return snapshot.load(os.path.join(self.folder, self.ranks[rank].model["file"]), place)

    def load_call(self, event: Event) -> Call:
        call: Call = snapshot.load(os.path.join(self.folder, event["arguments"]), on_cpu, keep_device_names=True)
        event["paths"] = set(tensors(call))
        return call

    def _batch(self, event: Event, turn: int) -> Call:
        call = self.load_call(event)
        return dataclasses.replace(call, kwargs={**call.kwargs, _TURN: str(turn)})

    def read_batches(self, seed: int) -> Iterator[Any]:
        return (self._batch(turn.call, index) for index, turn in enumerate(self.turns))

    def _own_part(self, batch: Call, rank: int, _: int) -> Call:
        """Only for telling the ranks' rows apart."""
        turn = int(batch.kwargs[_TURN])
        calls = sorted(self.turns[turn].steps[rank].of("call"), key=lambda call: not call["gradients"])
        return self._batch(calls[0], turn) if calls else Call((), {_TURN: str(turn)}, [])

    def _place(self, rank: int, device: torch.device) -> Place:
        """The rank's own GPU becomes the trial's. Any other stays the one that the script named."""
        own = [one.model["device"] for one in self.ranks]
        home = own[rank] if len(set(own)) == len(own) else rank % max(1, self.about["gpus"])
        return lambda named: device if named.type == "cuda" and named.index == home else named

    def _rank(self) -> int:
        return dist.get_rank() if dist.is_initialized() and dist.get_world_size() == len(self.ranks) else 0

    def build(self, session: Any, seed: int) -> Model:
        self._recorded = session.settings()["recorded"]
        return super().build(session, seed)

    def _construct(self, device: torch.device) -> nn.Module:
        module, self._wrapper = self.load_model(self._place(self._rank(), device), self._rank())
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
        index = self.ranks[self._rank()].model["device"]
        device = torch.device("cuda", devices[0])
        if index is not None and self._recorded:
            device = self._place(self._rank(), device)(torch.device("cuda", index))
        moves = options.get("device_ids") or index is None
        options = {**options, "device_ids": [device] if moves else None, "output_device": None}
        if not self._recorded:
            options |= {"static_graph": False, "find_unused_parameters": False}
        DistributedDataParallel.__init__(wrapper, module.to(device), **options)
        vars(wrapper).update(attributes | vars(wrapper))
        return wrapper

    def _arrived(self, backwards: list[Event], copies: Any = ()) -> dict[int, Any]:
        """By the id of each backward, its gradients, without the factor that a GradScaler has put in."""
        loaded: dict[int, Any] = {
            id(event): snapshot.load(os.path.join(self.folder, event["file"]), on_cpu) if "file" in event else {}
            for event in backwards
        }
        kept = {
            key: {place: one.to_dense() for place, one in found.items() if place[1] not in copies}
            for key, found in loaded.items()
        }
        norm = math.hypot(*(float(one.abs().double().norm()) for found in kept.values() for one in found.values()))
        if not math.isfinite(norm):
            return {key: {} for key in kept}
        scale = 2.0 ** -math.frexp(norm)[1]
        return {key: {place: one * scale for place, one in found.items()} for key, found in kept.items()}

    def take_step(self, model: Model, batch: Any) -> None:
        turn = self.turns[int(batch.kwargs[_TURN])]
        rank = self._rank() if self._recorded else turn.rank
        player = Player(self.folder, model, self._place(rank, model.device), self.about["device"] is not None)
        if self._recorded:
            self._repeat_step(player, model, turn.steps, rank)
        else:
            kwargs = {name: value for name, value in batch.kwargs.items() if name != _TURN}
            self._repeat_call(player, model, turn.call, dataclasses.replace(batch, kwargs=kwargs))

    def _repeat_call(self, player: Player, model: Model, event: Event, call: Call) -> None:
        if "paths" not in event:
            model.session.aside(lambda: self.load_call(event))
        # One call is only a part of a step, so what DDP makes of the whole step is left to `_repeat_step`.
        by_hand = self.recorded_ranks > 0
        if by_hand:
            model.wrapped.require_forward_param_sync = True
        output = player.call(event, call, synchronised=not by_hand)
        untrained = not any("backward" in turn.call for turn in self.turns)
        if "backward" not in event and not untrained and not went_wrong(event):
            return
        backward = event.get("backward", {"site": event["site"]})
        fits = model.settings.strategy == "dp"  # ranks have other rows than the script had
        arrived = model.session.aside(lambda: self._arrived([backward] if fits else [], event.get("copies", ())))
        player.backward(backward, {event["call"]: output}, arrived.get(id(backward), {}))
        if by_hand:
            player.average_gradients()

    def _repeat_step(self, player: Player, model: Model, steps: list[Step], rank: int) -> None:
        arrived = model.session.aside(lambda: self._arrived([one for step in steps for one in step.of("backward")]))

        def load_call(event: Event) -> Call:
            call: Call = model.session.aside(lambda: self.load_call(event))
            return _widened(call) if model.settings.float64 else call

        player.play(steps[rank], load_call, lambda backward: arrived[id(backward)])
        # Gradients that were never applied need not agree, and a script may average them with its own collectives.
        agreed = len({step.gradients for step in steps}) == 1 and any(step.of("collective") for step in steps)
        trained = any(step.of("backward") for step in steps)
        broke = any(not event["finished"] or event.get("raised") for step in steps for event in step.events)
        if trained and not broke and (agreed or not all(step.ended for step in steps)):
            player.average_gradients()


def _widened(call: Call) -> Call:
    wide: Call = map_leaves(call, lambda _, one: one.double() if _is_float(one) else one)
    return wide


def _is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


def _place_of(event: Event) -> Any:
    return event["site"] and (os.fsencode(event["site"][0]), *event["site"][1:], "")


def load(folder: bytes, name: str) -> Scenario:
    return Replay(os.fsdecode(folder), name)
