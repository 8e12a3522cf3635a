"""Reads the journals of a script's processes into the steps of one model."""

from __future__ import annotations

import dataclasses
import json
import pathlib
from typing import Any

Event = dict[str, Any]

_MOST_KINDS = 4  # times the steps


@dataclasses.dataclass
class Step:
    """Calls, backward passes and collectives, from one update of the weights to the next."""

    events: list[Event] = dataclasses.field(default_factory=list)
    gradients: str | None = None  # their digest, if an optimiser ended the step
    ended: bool = False

    def of(self, kind: str) -> list[Event]:
        return [event for event in self.events if event["event"] == kind]


@dataclasses.dataclass
class Rank:
    model: Event
    steps: list[Step]
    stopped: bool  # by dpcheck
    unfinished: bool  # its journal ends inside a call, a backward or a collective
    read: list[tuple[str, str]]  # attributes that a replica writes and the script reads

    def calls(self) -> list[Event]:
        return [call for step in self.steps for call in step.of("call")]


def _read(path: pathlib.Path) -> list[Event]:
    # The last line is whole only if a newline follows it.
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def _rank_of(events: list[Event], name: str) -> Rank | None:
    start = next((i for i, one in enumerate(events) if one["event"] == "model" and one["model"] == name), None)
    if start is None:
        return None
    # Under `join`, ranks are meant to make different numbers of steps.
    joined = next((i for i, one in enumerate(events) if one["event"] == "joined" and i > start), None)
    events = events[:joined]
    has_optimizer = any(one["event"] == "update" and one["model"] == name for one in events)
    steps, calls = [Step()], {}
    current: Event = {}
    for event in events[start:]:
        kind, is_own = event["event"], name in (event.get("model"), *event.get("models", ()))
        if kind in ("call", "backward", "collective"):
            current = event | {"finished": False}
            if is_own or kind == "collective":
                steps[-1].events.append(current)
        if kind == "call" and is_own:
            calls[event["call"]] = current
        elif kind == "backward" and is_own:
            current["used"] = {int(call): paths for call, paths in event["used"].items() if int(call) in calls}
            current["outside"] = event["outside"].get(name, [])
            for call in current["used"]:
                calls[call].setdefault("backward", current)
            if not has_optimizer and any(calls[call]["synchronised"] for call in current["used"]):
                steps[-1].ended = True
                steps.append(Step())
        elif kind == "update" and is_own:
            steps[-1].gradients, steps[-1].ended = event["gradients"], True
            steps.append(Step())
        elif kind in ("raised", "done"):
            current["raised" if kind == "raised" else "finished"] = True
        elif kind in ("returned", "gradients"):
            current.update({key: value for key, value in event.items() if key != "event"})
    stopped = joined is not None or any(one["event"] == "stopped" for one in events)
    read = {(one["path"], one["name"]) for one in events if one["event"] == "read" and one["model"] == name}
    return Rank(events[start], steps, stopped, not current.get("finished", True), sorted(read))


def went_wrong(call: Event) -> bool:
    parts = (call, call.get("backward", {}))
    return "crash" in call or any(one.get("raised") or not one.get("finished", True) for one in parts)


def _note_crash_in_loss(rank: Rank, failure: Event) -> None:
    """A wrong gather shows on the first step, so a crash after a good step has another cause."""
    calls = [call for call in rank.calls() if call["gradients"]] or rank.calls()
    trained = any("backward" in call and not went_wrong(call) for call in calls)
    if calls and failure["about_values"] and not trained and calls[-1].get("copies"):
        calls[-1]["crash"] = failure


def _even_out(steps: list[Step]) -> None:
    """Where a rank has died in a call that all make, the others got further. All now end with its backward."""
    died = [
        len(step.events)
        for step in steps
        if step.events and step.events[-1]["event"] == "call" and went_wrong(step.events[-1])
    ]
    calls = [step.events[min(died, default=0) - 1 :][:1] for step in steps]
    if not died or not all(call and call[0]["event"] == "call" and call[0]["gradients"] for call in calls):
        return
    for step, (call,) in zip(steps, calls, strict=True):
        backward = {"event": "backward", "site": call["site"], "used": {call["call"]: None}, "finished": True}
        step.events[min(died) :] = [backward]


def _drop_unsettled(ranks: list[Rank], failure: Event | None) -> None:
    """Ranks are cut off at different places, and that is their fault only where they failed to meet."""
    in_model = bool(failure["model"]) if failure else any(rank.unfinished for rank in ranks)
    if in_model and not any(rank.stopped for rank in ranks):
        count = min(len(rank.steps) for rank in ranks)
        _even_out([rank.steps[count - 1] for rank in ranks])
    else:
        count = min(len(rank.steps) - 1 for rank in ranks) or 1
        if all(len(rank.steps) == count + 1 and not rank.stopped for rank in ranks) and not failure:
            count += bool(ranks[0].steps[-1].of("call"))
    for rank in ranks:
        del rank.steps[count:]


def read_ranks(folder: str, name: str) -> list[Rank]:
    """One entry, unless the model is under DDP."""
    journals = [_read(path) for path in sorted(pathlib.Path(folder).glob("*.jsonl"))]
    ranks = sorted(filter(None, (_rank_of(events, name) for events in journals)), key=lambda one: one.model["rank"])
    failures = [event for events in journals for event in events if event["event"] == "failed"]
    failure = min(failures, key=lambda one: one["time"], default=None)
    if [rank.model["rank"] for rank in ranks] == list(range(ranks[0].model["world"])) and len(ranks) > 1:
        _drop_unsettled(ranks, failure)
        return ranks
    rank = next((one for one in ranks if any(map(went_wrong, one.calls()))), None) or max(
        ranks, key=lambda one: len(one.calls())
    )
    if failure is not None:
        _note_crash_in_loss(rank, failure)
    return [rank]


def kind_of(call: Event) -> str:
    """Calls of one kind most likely take the same way through the model."""
    switches = {
        key: value
        for key, value in call["switched"].items()
        if not isinstance(value, (int, float)) or isinstance(value, bool)
    }
    return repr([switches, *(call[field] for field in ("site", "kind", "direct", "gradients", "evaluating", "frozen"))])


def choose_calls(rank: Rank, count: int) -> tuple[list[Event], list[Event]]:
    """For a model without ranks, each call is a batch: `count` of them or one of each kind, and then the rest."""
    calls = rank.calls()
    calls = [call for call in calls if call["direct"] is None] or calls
    failing = [call for call in calls if went_wrong(call)][-1:]
    kinds = list({kind_of(call): call for call in reversed(calls)}.values())[::-1]
    ranked = [*failing, *kinds, *(call for call in calls if call["gradients"]), *calls]
    count = min(max(count, len(kinds) + len(failing)), _MOST_KINDS * count)
    first = list(dict.fromkeys(call["call"] for call in ranked))[:count]
    rest = [] if failing else [call for call in calls if call["call"] not in first]
    return [call for call in calls if call["call"] in first], rest
