"""The JSON report of one scenario, as objects."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar

_Record = TypeVar("_Record", "Finding", "Run")


@dataclasses.dataclass(frozen=True)
class Finding:
    code: str
    message: str
    file: str | None
    line: int | None
    subject: str | None
    module: str | None
    strategy: str
    gpus: int
    evidence: list[str]
    fix: str
    confirmed: bool
    accepted: bool
    severity: str = "error"
    patch: str | None = None

    def __repr__(self) -> str:
        place = f" at {self.file}:{self.line}" if self.line else ""
        return f"<{self.code}{place}: {self.message}>"


@dataclasses.dataclass(frozen=True)
class Run:
    strategy: str
    devices: str
    gpus: int
    transport: str | None
    status: str


def _records(kind: type[_Record], entries: list[dict[str, Any]]) -> list[_Record]:
    return [
        kind(**{field.name: entry[field.name] for field in dataclasses.fields(kind) if field.name in entry})
        for entry in entries
    ]


class Result:
    """True if the check passed. Printing it gives the report."""

    def __init__(self, report: dict[str, Any]) -> None:
        self.report = report  # the scenario's whole entry in the JSON report
        self.verdict: str = report["verdict"]
        self.passed: bool = report["passed"]
        self.findings = _records(Finding, report["findings"])
        self.runs = _records(Run, report["runs"])

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return str(self.report["text"]).rstrip()
