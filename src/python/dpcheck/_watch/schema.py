"""What Python and C++ tell each other under `dpcheck watch`."""

from __future__ import annotations

import dataclasses

from .._schema import JournalEntry, Long, OutcomeEntry


@dataclasses.dataclass(kw_only=True)
class WatchSettings:
    is_rerun: bool

    # A rerun that checks every update, for this long after its first.
    soak_seconds: float

    # A rerun in which one rank gets the batches that it had held: see replay.py.
    held: str  # their file
    rank: int
    loader: int
    usual: int  # batches before them
    between: int  # and after each
    rows_of: int  # the held batch whose rows come one by one, or -1
    batches: int  # after which each rank stops


@dataclasses.dataclass(kw_only=True)
class PulseEntry(JournalEntry):
    """Written over once a second. Its site is the main thread's."""

    rank: int
    world: int
    device: int
    host: str
    process: int
    time: float
    progress: Long  # batches, backward passes and updates
    stack: str
    is_gpu_busy: bool
    cpu_seconds: float
    io_bytes: Long


@dataclasses.dataclass(kw_only=True)
class CallEntry(JournalEntry):
    """One of the last collectives. They follow the pulse of a rank that makes no progress, or ends."""

    group: str
    number: Long
    operation: str
    sizes: str  # that all ranks must give alike
    is_pending: bool


@dataclasses.dataclass(kw_only=True)
class SampleEntry(JournalEntry):
    """At the first backward pass of some updates, which all ranks choose alike."""

    digest: str  # of the weights
    is_wrapped: bool  # they are DDP's, and so meant to be alike
    collectives: Long  # so far. Ranks that have counted their updates otherwise, as under Join, differ in it.
    own_seconds: float  # since the last update, which no other rank holds up
    step_seconds: float  # of each update since the last sample
    allocated: Long
    peak: Long
    capacity: Long
    epochs: int  # over the loader that trains
    updates_left: Long  # in this one, or -1


@dataclasses.dataclass(kw_only=True)
class RepeatEntry(JournalEntry):
    """Layers of one forward pass were each computed twice more."""

    device: int
    layers: int
    differing: int


@dataclasses.dataclass(kw_only=True)
class LossEntry(JournalEntry):
    """The loss has stopped being finite, or is so again."""

    is_finite: bool
    backwards: Long


@dataclasses.dataclass(kw_only=True)
class HeldEntry(JournalEntry):
    """One of the last batches, the oldest first. They have been saved beside the journal."""

    file: str
    loader: int
    epoch: int
    number: Long
    rows: int
    shapes: str
    indices: list[Long]  # in the data set
    group: Long  # equal for batches that the script has taken together, before it worked on any


@dataclasses.dataclass(kw_only=True)
class RaisedEntry(JournalEntry):
    """More about the exception that ends the process."""

    is_torchs: bool  # a kernel or a collective may have raised it
    in_loader: bool
    time: float


@dataclasses.dataclass(kw_only=True)
class FedEntry(JournalEntry):
    """A rerun gives a held batch, or one of its rows. `held` is -1 once it has given them all, and -2 at first."""

    held: int
    row: int
    backwards: Long


@dataclasses.dataclass(kw_only=True)
class TroubleEntry(JournalEntry):
    """A part of the watching has failed, and is switched off."""

    message: str


class WatchJournal:
    pulses: list[PulseEntry]
    calls: list[CallEntry]
    samples: list[SampleEntry]
    repeats: list[RepeatEntry]
    losses: list[LossEntry]
    held: list[HeldEntry]
    raised: list[RaisedEntry]
    fed: list[FedEntry]
    troubles: list[TroubleEntry]
    outcomes: list[OutcomeEntry]
