"""A measured figure, its goal, and the table of them."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Literal

MIB, GIB = 2**20, 2**30


@dataclasses.dataclass
class Figure:
    """It has one goal at most: `at_most` times the baseline, `faster` times faster than it, or `under` an amount."""

    work: str
    ours: float
    baseline: float | None = None
    unit: Literal["seconds", "bytes"] = "seconds"
    at_most: float | None = None
    faster: float | None = None
    under: float | None = None
    ratio: float | None = None  # ours over the baseline; given where it is a median of pairs

    def __post_init__(self) -> None:
        if self.ratio is None and self.baseline is not None:
            self.ratio = self.ours / self.baseline

    @property
    def met(self) -> bool | None:
        if self.under is not None:
            return self.ours < self.under
        if self.ratio is not None and self.at_most is not None:
            return self.ratio <= self.at_most
        if self.ratio is not None and self.faster is not None:
            return 1 / self.ratio >= self.faster
        return None

    def amount(self, value: float | None) -> str:
        if value is None:
            return ""
        if self.unit == "bytes":
            return f"{value / GIB:.2f} GiB" if value >= GIB else f"{value / MIB:.1f} MiB"
        return f"{value:.2f} s" if value >= 1 else f"{value * 1e3:.2f} ms"

    def cells(self) -> list[str]:
        ratio, goal = "", ""
        if self.ratio is not None:
            ratio = f"{1 / self.ratio:.2f}x faster" if self.faster else f"{self.ratio:.2f}x"
        if self.under is not None:
            goal = f"under {self.amount(self.under)}"
        elif self.at_most is not None:
            goal = f"at most {self.at_most:g}x"
        elif self.faster is not None:
            goal = f"at least {self.faster:g}x faster"
        met = {True: "yes", False: "**no**", None: ""}[self.met]
        return [self.work, self.amount(self.ours), self.amount(self.baseline), ratio, goal, met]

    def as_json(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "met": self.met}


def table_line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


HEADING = table_line(["Work", "Ours", "Baseline", "Ratio", "Goal", "Met"]) + "\n" + "|---" * 6 + "|"
