"""What Python and C++ tell each other under `dpcheck memory`."""

from __future__ import annotations

import dataclasses
import enum

from .._schema import JournalEntry, Long, NodesEntry, OutcomeEntry, Site


class Moment(enum.IntEnum):
    """What begins at a mark."""

    FIRST = 0  # a batch from the epoch's start
    WORST = 1
    POSSIBLE = 2  # the longest rows in one batch, as a shuffle may put them
    AFTER = 3  # a usual batch behind either, in which a loader that reads ahead gets to it
    REPEAT = 4  # the first batch once more; without a loader, an update
    END = 5  # of an epoch, or of the process


class Worker(enum.IntEnum):
    """Who allocates."""

    MODEL = 0
    OPTIMIZER = 1
    WRAPPER = 2  # DataParallel, DDP, FSDP or ZeRO


@dataclasses.dataclass(kw_only=True)
class MemorySettings:
    store: str  # the folder in which the first run leaves its scans
    predicts: bool  # on virtual GPUs
    computes: bool  # even so

    # A trial of other batches from one loader, or -1.
    loader: int
    rows: int
    length: int  # to which they are cut, or 0
    keeps_gradients: bool  # as accumulation would

    # As in RunSettings.
    nodes: int
    finds_nodes: bool
    finds_gpus: bool
    has_other_hosts: bool
    reference_ranks: int


@dataclasses.dataclass(kw_only=True)
class MarkEntry(JournalEntry):
    moment: Moment
    rank: int = 0
    loader: int = -1
    batch: int = 0  # its number in the epoch
    rows: int = 0
    length: int = 0  # of its longest row
    backwards: int = 0
    events: Long = 0  # in the history so far
    # On real GPUs, for each of them. The peaks are those since the mark before.
    allocated: list[Long] = dataclasses.field(default_factory=list)
    peaks: list[Long] = dataclasses.field(default_factory=list)
    reserved: list[Long] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(kw_only=True)
class LoaderScanEntry(JournalEntry):
    """What the scan of a loader has shown."""

    loader: int
    batches: Long  # or -1, if it has no length and did not end
    scanned: Long
    usual_length: int  # that 99 of 100 batches keep to


@dataclasses.dataclass(kw_only=True)
class OriginEntry(JournalEntry):
    """Code that allocates. They are numbered from 1."""

    inner: Site  # in a library that the user's line calls
    worker: Worker
    in_model: bool
    has_gradients: bool


@dataclasses.dataclass(kw_only=True)
class KeeperEntry(JournalEntry):
    """A variable that holds more after each batch, and the line that adds to it."""

    loader: int
    name: str
    keeps_graph: bool
    most_items: int  # of a queue with a limit, or 0


class CompileEntry(JournalEntry):
    pass


class ExpandableEntry(JournalEntry):
    """The allocator is set to `expandable_segments`."""


class MemoryJournal:
    expandable: list[ExpandableEntry]
    marks: list[MarkEntry]
    scans: list[LoaderScanEntry]
    origins: list[OriginEntry]
    keepers: list[KeeperEntry]
    compiles: list[CompileEntry]
    nodes: list[NodesEntry]
    outcomes: list[OutcomeEntry]
