"""What the adapter must know of the trial that is running."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from .._schema import Repair


class Applied(NamedTuple):
    subject: str
    numbers: list[float]
    file: str
    line: int


class Repairs:
    def __init__(self, given: dict[str, tuple[str, list[float], bytes, int]]) -> None:
        self._given = {
            Repair[name.upper()]: Applied(subject, numbers, file.decode(errors="replace"), line)
            for name, (subject, numbers, file, line) in given.items()
        }
        self.asked: set[Repair] = set()  # whether it has them or not

    def get(self, kind: Repair) -> Applied | None:
        self.asked.add(kind)
        return self._given.get(kind)

    def number(self, kind: Repair) -> float | None:
        return None if (applied := self.get(kind)) is None else applied.numbers[0]

    def __contains__(self, kind: Repair) -> bool:
        return self.get(kind) is not None

    def __bool__(self) -> bool:
        return bool(self._given)


@dataclasses.dataclass(frozen=True)
class Trial:
    strategy: str
    device: str
    devices: list[int]
    wrapped: bool
    float64: bool
    provenance: bool
    repairs: Repairs
    batches: list[int]  # for a script, the updates that are compared
    scans: bool
    notes_state: bool
    watch: bool
    printed: bool
    sharded: bool
    finds_layout: bool

    @classmethod
    def of(cls, session: Any) -> Trial:
        fields = session.settings()
        return cls(**fields | {"repairs": Repairs(fields["repairs"])})
