"""Reads the calls of one model from the journals of a script's processes."""

from __future__ import annotations

import dataclasses
import json
import pathlib
from typing import Any

Event = dict[str, Any]

_MOST_KINDS = 4  # times the steps


@dataclasses.dataclass
class Recording:
    model: Event
    calls: list[Event]  # each with the backward that first reached it
    read: list[tuple[str, str]]  # attributes that a replica writes and the script reads


def _read(path: pathlib.Path) -> list[Event]:
    # The last line is whole only if a newline follows it.
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def _recording_in(events: list[Event], name: str) -> Recording | None:
    start = next((i for i, one in enumerate(events) if one["event"] == "model" and one["model"] == name), None)
    if start is None:
        return None
    calls: dict[int, Event] = {}
    current: Event = {}
    for event in events[start:]:
        kind, is_own = event["event"], name in (event.get("model"), *event.get("models", ()))
        if kind in ("call", "backward"):
            current = event
        if kind == "call" and is_own:
            calls[event["call"]] = current
        elif kind == "backward" and is_own:
            current["used"] = {int(call): paths for call, paths in event["used"].items() if int(call) in calls}
            current["outside"] = event["outside"].get(name, [])
            for call in current["used"]:
                calls[call].setdefault("backward", current)
        elif kind == "raised":
            current["raised"] = True
        elif kind in ("returned", "gradients"):
            current.update({key: value for key, value in event.items() if key != "event"})
    read = {(one["path"], one["name"]) for one in events if one["event"] == "read" and one["model"] == name}
    return Recording(events[start], list(calls.values()), sorted(read))


def went_wrong(call: Event) -> bool:
    return any(one.get("raised") for one in (call, call.get("backward", {})))


def read_recording(folder: str, name: str) -> Recording:
    found = (_recording_in(_read(path), name) for path in sorted(pathlib.Path(folder).glob("*.calls")))
    return max(filter(None, found), key=lambda one: (any(map(went_wrong, one.calls)), len(one.calls)))


def kind_of(call: Event) -> str:
    """Calls of one kind most likely take the same way through the model."""
    switches = {
        key: value
        for key, value in json.loads(call["switched"]).items()
        if not isinstance(value, (int, float)) or isinstance(value, bool)
    }
    return repr([switches, *(call[field] for field in ("site", "kind", "direct", "gradients", "evaluating", "frozen"))])


def choose_calls(calls: list[Event], count: int) -> tuple[list[Event], list[Event]]:
    """Each call is a batch: `count` of them or one of each kind, and then the rest."""
    calls = [call for call in calls if call["direct"] is None] or calls
    failing = [call for call in calls if went_wrong(call)][-1:]
    kinds = list({kind_of(call): call for call in reversed(calls)}.values())[::-1]
    ranked = [*failing, *kinds, *(call for call in calls if call["gradients"]), *calls]
    count = min(max(count, len(kinds) + len(failing)), _MOST_KINDS * count)
    first = list(dict.fromkeys(call["call"] for call in ranked))[:count]
    rest = [] if failing else [call for call in calls if call["call"] not in first]
    return [call for call in calls if call["call"] in first], rest
