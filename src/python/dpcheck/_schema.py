"""All that Python and C++ tell each other about a script. src/cmake/schema.py makes the C++ types from this file."""

from __future__ import annotations

import dataclasses
import enum
from typing import Annotated, Any

Long = Annotated[int, "int64_t"]
Digest = Annotated[int, "uint64_t"]
Site = Annotated[list[Any] | None, "Location"]  # file, line, function, module


@dataclasses.dataclass(frozen=True, eq=False)
class _Kind:
    changes_reference: bool = False  # it changes what one device computes, so the reference needs it too


class Repair(enum.Enum):
    """A change in memory that removes one possible cause of a fault. Each may have a subject, numbers and a line."""

    MOVE_STRAYS = _Kind(True)  # to the device of the operator's other tensors
    LENGTHS_TO_CPU = _Kind(True)  # where an operator takes them nowhere else
    CAST_DTYPES = _Kind(True)
    SUIT_CUDNN = _Kind(True)  # RNNs in training mode, with contiguous state
    WITHOUT_CUDNN = _Kind(True)
    FREEZE_NORMS = _Kind(True)  # BatchNorm takes no statistics from the batch
    HOLD_STATE = _Kind(True)  # every step starts from the model's first state
    KEEP_ON_CPU = _Kind(True)  # the wrapper does not move the argument `subject`
    RELEASE = _Kind(True)  # the holder `subject` is emptied after each step
    ENTRY = _Kind(True)  # the method `subject` is called through the wrapper
    SETTLE_TIES = _Kind(True)  # signs and comparisons ignore the last bits
    OTHER_DRAWS = _Kind(True)  # every uniform draw is about the number
    NO_REENTRY = _Kind(True)  # checkpoints have `use_reentrant=False`

    REPLICA_AUTOCAST = _Kind()  # replicas autocast as their caller does
    REPLICA_PARAMETERS = _Kind()  # parameters() lists a replica's copies
    KEEP_STATE = _Kind()  # the module ends a call as the whole batch would leave it
    NO_FLATTENING = _Kind()  # `flatten_parameters` does nothing
    FIND_UNUSED = _Kind()
    STATIC_GRAPH = _Kind()
    KEEP_BUFFERS = _Kind()  # no buffer broadcast
    AVERAGE_GRADIENTS = _Kind()  # once more, after the step
    DIFFERENTIABLE_COLLECTIVES = _Kind()
    DEFAULT_SHARD = _Kind()  # in place of the scenario's `shard`
    SKIP_COLLECTIVE = _Kind()  # the one at the line

    # For scripts.
    MEAN_OF_RANKS = _Kind(True)  # the reference's gradients, or only that of `subject`, are divided by the number
    NO_CLIPPING = _Kind(True)
    SCRAMBLE_EVALUATION = _Kind(True)  # calls without gradients get other weights
    NO_LOSS_KWARGS = _Kind(True)  # Trainer takes the model's loss for a mean over its own rows
    WHOLE_BATCHES = _Kind()  # every rank gets the rows of all
    WEIGH_TERM = _Kind()  # step, shard, ordinal, factor
    EVEN_EPOCHS = _Kind()  # each epoch is as short as any rank's
    DISJOINT_ROWS = _Kind()  # rank r takes every r-th row of the data set
    SET_EPOCH = _Kind()
    OWN_DRAWS = _Kind()  # at the line, each rank draws other numbers
    SAME_MODEL = _Kind()  # every rank has rank 0's weights in the model `subject`
    SAME_RATES = _Kind()  # every rank has the learning rates of rank 0
    SLOW_SCHEDULE = _Kind()  # a scheduler heeds one call in that number
    LIVE_PARAMETERS = _Kind()  # an optimiser gets those that have gradients
    MATCH_KEYS = _Kind()  # a state dict loses or gains its `module.` prefix
    OWN_DEVICE = _Kind()  # each rank starts on its GPU, and loads onto it
    DELAY_WRITE = _Kind()  # a rank waits before it changes a file at the line
    SAME_SEEDS = _Kind()  # the ranks start with one seed
    FORCE_BRANCH = _Kind()  # rank 0 once gets the other answer of the condition with the number
    RAISE_SHORTAGE = _Kind()  # rank 0 once runs out of memory inside the `try` at the line
    ALL_GPUS = _Kind()  # every node has a GPU for each rank of the job
    SHARED_FOLDERS = _Kind()  # the nodes share their /tmp and /dev/shm
    OFFSET_RANGE = _Kind(True)  # each rank's `arange` at the line goes on from where the rank before has ended
    WHOLE_WEIGHTS = _Kind()  # ZeRO's stage 2 in place of 3

    # For sharded scripts. The first four act on the operator `subject` at the line. Their numbers are an argument's
    # ordinal, and a group's size and stride.
    SUM_RESULT = _Kind()
    SUM_ARGUMENT = _Kind()
    SUM_GRADIENT = _Kind()  # of the argument
    COUNT_ONCE = _Kind()  # the argument, in the group's sum
    # The all_reduce at the line gets another group. The numbers: the ranks that it has, whether it is in backward, the
    # new group's size and stride, whether it keeps the mean, and the elements of the tensors meant, or 0 for all.
    REGROUP = _Kind()
    JOIN_COPIES = _Kind()  # gradients of copies that differ become their mean times the number
    FUSED_SHARDS = _Kind()  # length, ranks, proportions: on such an axis, each rank gets its share of every part
    SHARDS_IN_RUNS = _Kind()  # each rank gets the next run of the axes of that length
    RAW_GRADIENTS = _Kind(True)  # they are compared as backward has left them


class Deal(enum.IntEnum):
    """How a reference gets the ranks' batches."""

    NONE = 0  # as FIRST, where nothing is matched with it
    JOINED = 1  # as one batch
    TURNS = 2  # one after another
    FIRST = 3  # only the first rank's
    LAST = 4
    INTERLEAVED = 5  # row by row, over its own ranks
    UNSPLIT = 6  # as FIRST, while it sees all GPUs and uses one


@dataclasses.dataclass(kw_only=True)
class RunSettings:
    """What the supervisor tells each process of a run, besides its trial."""

    steps: int  # that are compared
    steps_given: bool
    keeps_all_steps: bool
    seed: Long
    entry: str
    constructors: bool  # each module keeps its arguments
    store: str  # the folder in which the first run leaves rows and weights for the others
    snapshots: str  # the folder for this run's, if it is to take them
    first: bool
    adds_gpus: str  # the kind, if the script's `device_ids` may ask for more
    by_hand: bool  # the ranks' gradients are averaged without DDP

    # See Note [Nodes].
    nodes: int
    finds_nodes: bool  # a launcher inside the script may say how many it wants
    finds_gpus: bool  # and how many GPUs on each
    has_other_hosts: bool

    # The updates of which the state is noted, for a restart.
    first_of_state: int
    updates_of_state: int

    # What the first run has shown.
    ranks: int
    trains: bool
    reduces_in_step: bool
    is_large: bool
    split_axis: Long

    # See Feed in protocol/trial.h.
    reference_ranks: int  # 0 if it is no reference
    deal: Deal
    deals_variables: bool
    own_evaluation: bool
    cuts_batches: bool
    thins_examples: bool

    # See Course in protocol/trial.h.
    skips_ahead: bool
    whole_epochs_until: int
    last_update: int
    skip_seconds: float
    fills_evaluations: bool

    # See supervisor/workers/budget.h.
    many_weights: Long
    batch_work: float
    few_rows_work: float
    weight_updates: Long
    kept_bytes: Long


@dataclasses.dataclass(kw_only=True)
class JournalEntry:
    step: int = -1  # the number of computed updates before it, or -1 before the first step
    update: int = 0  # the number of all updates before it, those that were skipped too
    site: Site = None  # the user's line


@dataclasses.dataclass(kw_only=True)
class MeetingEntry(JournalEntry):
    """A call of `init_process_group` has begun."""

    rank: int
    world: int
    node: int


class MetEntry(MeetingEntry):
    """It has returned."""


@dataclasses.dataclass(kw_only=True)
class NodesEntry(JournalEntry):
    """What a launcher or a framework inside the script asks for. The script is then started anew."""

    nodes: int
    gpus: int  # on each, or 0


@dataclasses.dataclass(kw_only=True)
class CheckpointEntry(JournalEntry):
    """A save of tensors, by any code."""

    began: float  # by the clock of files
    is_inside_epoch: bool


@dataclasses.dataclass(kw_only=True)
class SoughtEntry(JournalEntry):
    """The set-up has looked for this path, and the script has saved there later."""

    path: str


@dataclasses.dataclass(kw_only=True)
class RestoreEntry(JournalEntry):
    """The set-up loads or sets this part of the state. Without a part, it reads a checkpoint."""

    part: str


@dataclasses.dataclass(kw_only=True)
class StateEntry(JournalEntry):
    """One part of all that a restart should keep, before a step."""

    part: str
    value: str
    is_shared: bool  # all ranks are meant to have the same
    follows_rows: bool  # it depends on where in its epoch the script goes on


@dataclasses.dataclass(kw_only=True)
class WrapperEntry(JournalEntry):
    is_ddp: bool
    gpus: int
    axis: Long
    buffers: list[str]
    frozen: list[str]


@dataclasses.dataclass(kw_only=True)
class EngineEntry(JournalEntry):
    """DeepSpeed has taken a model."""

    stage: int  # of ZeRO


@dataclasses.dataclass(kw_only=True)
class EmptyWeightEntry(JournalEntry):
    """Code other than DeepSpeed's takes a weight that ZeRO has partitioned, and that is therefore empty."""

    name: str
    is_saved: bool


@dataclasses.dataclass(kw_only=True)
class RootEntry(JournalEntry):
    """A model's first call."""

    gpus: list[int]


@dataclasses.dataclass(kw_only=True)
class PiecesEntry(JournalEntry):
    """What a rank holds of a model that may be sharded, at its first call."""

    names: list[str]
    elements: list[Long]
    declared: list[str]  # equal for what torch takes for copies; empty where it has no say
    constant: list[bool]
    is_declared: bool  # by DTensors or FSDP
    data_ranks: list[int]  # of its FSDP group


@dataclasses.dataclass(kw_only=True)
class LayoutEntry(JournalEntry):
    """See Note [Shard layouts]. It has no ranks if none was found."""

    names: list[str]  # of the targets
    elements: Long
    targets: list[list[int]]  # by rank and piece
    places: list[list[Digest]]  # likewise: equal for copies, and 0 for an empty piece
    guessed: list[Long]  # the lengths of the axes on which the ranks' order is a guess
    groups: list[tuple[int, int]]  # of the rank that notes it


@dataclasses.dataclass(kw_only=True)
class OwnSaveEntry(JournalEntry):
    """A file with all that this rank has of the model."""

    path: str
    elements: Long  # of those tensors and the ones beside them; 0 if they say themselves that they are parts


@dataclasses.dataclass(kw_only=True)
class UpdateEntry(JournalEntry):
    """The optimiser's parameters, before it steps. Names and digests are there only with several ranks."""

    rates: list[float]
    stale: bool  # its parameters have no gradients, and others like them have no optimiser
    loss: str
    names: list[str]
    sizes: list[Long]
    weights: list[Digest]
    gradients: list[Digest]
    pieces: list[Digest]  # in the order of the PiecesEntry
    optimizers: int
    time: float  # by the monotonic clock
    begins_round: bool
    meetings: int  # collectives of all ranks before it
    epochs: int  # over any loader, that have begun
    counters: Long  # a digest of the loop's whole numbers that have changed since the first update
    loss_scale: float


@dataclasses.dataclass(kw_only=True)
class PhaseEntry(JournalEntry):
    """A round of updates that differs from those before: in its lines, its trained parameters or its loss."""

    first: int
    count: int
    has_new_line: bool


@dataclasses.dataclass(kw_only=True)
class CourseEntry(JournalEntry):
    """At the end: see Note [Skipping ahead]."""

    first_skipped: int  # or -1
    skipped: int
    seconds: float  # since the first of them
    whole_epochs_until: int
    has_short_epochs: bool
    is_out_of_time: bool
    obstacle: str  # to skipping


class EvaluationEntry(JournalEntry):
    """A call without gradients, from lines or on data that none has had before."""


@dataclasses.dataclass(kw_only=True)
class ConditionEntry(JournalEntry):
    """What a comparison or a predicate of the user's has been given, the first few times."""

    number: int
    values: list[list[Long]]  # each time, a digest of each operand
    is_floating: list[bool]
    times: int
    copy: str = ""  # of its file, in which each condition can be watched and forced


@dataclasses.dataclass(kw_only=True)
class EpochLoopEntry(JournalEntry):
    """The `for` around the step of a script without a loader."""

    copy: str  # of its file, in which one GPU leaves the loop where the ranks do


class HandlerEntry(JournalEntry):
    """A `try` in the loop that would catch a shortage of memory in the model."""


@dataclasses.dataclass(kw_only=True)
class StepEntry(JournalEntry):
    """By the optimiser's parameters: the norms of their changes in a step, and of their gradients."""

    moves: list[float]
    gradients: list[float]


@dataclasses.dataclass(kw_only=True)
class FrozenEntry(JournalEntry):
    """A model that a step has called, and some of its weights that no optimiser holds."""

    model: str
    digest: Long


class BackwardEntry(JournalEntry):
    pass


class ClipEntry(JournalEntry):
    """It counts even if it changes nothing, since the reference's gradients may be larger."""


class ScheduleEntry(JournalEntry):
    """A scheduler's step."""


class TrainerEntry(JournalEntry):
    """Transformers' Trainer takes its model to divide by the count of all ranks' targets."""


class FactorEntry(JournalEntry):
    """Its site is the library's line that multiplies the loss."""


class JoinEntry(JournalEntry):
    pass


class SaveEntry(JournalEntry):
    pass


class EnlargedEntry(JournalEntry):
    """A batch has been dealt with more rows than the script asks for."""


class EvaluatedInEntry(JournalEntry):
    """The model's method through which a framework evaluates."""


class UnsyncedEntry(JournalEntry):
    """The `no_sync` around an update's last call."""


@dataclasses.dataclass(kw_only=True)
class EpochEntry(JournalEntry):
    """Datasets are numbered as they first get a DataLoader, and epochs as they begin."""

    dataset: int
    number: int
    made: Site = None  # the DataLoader
    sampler_made: Site = None  # its DistributedSampler


class EvaluatingEntry(EpochEntry):
    pass


@dataclasses.dataclass(kw_only=True)
class OrderEntry(EpochEntry):
    """What the sampler gives for an epoch."""

    length: Long  # in batches
    size: Long  # of the dataset
    rows: Long  # of the epoch; an estimate, if only the first are listed
    indices: list[Long]


@dataclasses.dataclass(kw_only=True)
class ScanEntry(EpochEntry):
    """The rows of an epoch by their content, or the first of them."""

    digests: list[Long]
    rows: Long  # of the whole epoch, or -1 if it did not end
    slack: Long  # what `drop_last` may leave out
    sources: list[Long]  # their indices in the data set that a `Subset` cuts
    source_digest: Long
    cut: Site = None  # where that `Subset` is made


@dataclasses.dataclass(kw_only=True)
class FilledEntry(EpochEntry):
    """In a long evaluation, one row stands for all but the first and the last."""

    rows: int  # at each end


@dataclasses.dataclass(kw_only=True)
class BatchEntry(EpochEntry):
    backwards: int  # of the whole run, before it
    digests: list[Long]
    draws: list[Long] = dataclasses.field(default_factory=list)  # the states of the generators that its worker has used
    collate_draws: bool = False


@dataclasses.dataclass(kw_only=True)
class EpochEndEntry(BatchEntry):
    batches: Long
    is_short: bool  # dpcheck has ended it


@dataclasses.dataclass(kw_only=True)
class CutEntry(JournalEntry):
    """A large model's batches were cut down."""

    rows: int  # that a process keeps of each
    stride: int  # of the tokens or pixels that are kept


@dataclasses.dataclass(kw_only=True)
class IdentityEntry(JournalEntry):
    dataset: int
    digest: Long
    is_random: bool  # its rows depend on the generators


@dataclasses.dataclass(kw_only=True)
class RowsEntry(JournalEntry):
    """What the model's first layer gets in a training call."""

    digests: list[Long]
    shape: list[Long]


class EvaluatedRowsEntry(RowsEntry):
    """What a model gets in an evaluation that has no loader."""


@dataclasses.dataclass(kw_only=True)
class DrawEntry(JournalEntry):
    """All that one line has drawn in a step."""

    shuffles: bool
    floating: bool
    shape: list[Long]  # of one draw
    count: Long = 0
    digest: Long = 0


@dataclasses.dataclass(kw_only=True)
class CollectiveEntry(JournalEntry):
    operation: str
    arguments: str
    in_backward: bool
    in_call: bool  # of a model
    in_step: bool  # of an optimiser
    of_activations: bool
    ranks: int  # of its group
    backwards: int


@dataclasses.dataclass(kw_only=True)
class GpuEntry(JournalEntry):
    index: int
    pins: bool  # it is only the current one when memory is pinned
    visible: str


@dataclasses.dataclass(kw_only=True)
class AccessEntry(JournalEntry):
    path: str
    is_of_node: bool  # other nodes have another file there
    writes: bool
    is_of_name: bool  # it makes, moves or removes the path; without `writes`, it only needs it to be there
    meetings: int  # collectives of all ranks before it
    began: float  # before any delay
    time: float


@dataclasses.dataclass(kw_only=True)
class ContentEntry(JournalEntry):
    path: str
    digest: str  # of all that was written to it


@dataclasses.dataclass(kw_only=True)
class LoadEntry(JournalEntry):
    module: Long
    tensors: int
    reached: int
    reachable: int  # if the keys lost or gained `module.`
    has_prefix: bool
    offered: int  # tensors in the file that was read last, which fit the module but for a prefix
    arrived: int  # of those


@dataclasses.dataclass(kw_only=True)
class TextEntry(JournalEntry):
    """Something written, or the sign of a call without gradients."""

    text: str = ""
    evaluates: bool = False
    is_users: bool = False  # and no library's
    path: str = ""
    dropped: int = 0  # steps before it that a loss scaler has left out, and that a run in float64 makes


@dataclasses.dataclass(kw_only=True)
class ResultEntry(JournalEntry):
    """A file that was written after an evaluation, as a table."""

    path: str
    rows: list[list[str]]
    problem: str  # why it was not read
    written_at: int  # the update


@dataclasses.dataclass(kw_only=True)
class LinesEntry(JournalEntry):
    file: str
    statements: list[int]
    ran: list[int]


@dataclasses.dataclass(kw_only=True)
class TrailEntry(JournalEntry):
    """One of the user's lines since the ranks last met."""

    kind: str  # "loop", "if", "leave", "continue" or nothing


@dataclasses.dataclass(kw_only=True)
class SnapshotEntry(JournalEntry):
    """See Note [Snapshots]."""

    address: str
    settings_read: list[str]
    repairs_read: list[str]
    groups: list[tuple[str, int]]  # each one's name and count of collectives so far, and its size
    bytes: Long


@dataclasses.dataclass(kw_only=True)
class ModelEntry(JournalEntry):
    """A model whose calls are copied."""

    id: str
    name: str
    wrapper: str  # "dp", "ddp", or nothing
    entry: str
    on_gpu: bool
    error: str  # why it could not be copied


@dataclasses.dataclass(kw_only=True)
class ModelUseEntry(JournalEntry):
    ids: list[str]
    called: bool = False
    trained: bool = False
    raised: bool = False  # in a call or its backward, even if the script caught it


class UncopiedEntry(TextEntry):
    """A value that a copied call lacks."""


@dataclasses.dataclass(kw_only=True)
class EndEntry(JournalEntry):
    stopped: bool = False  # by dpcheck
    gives_up: bool = False  # it exits with a status that makes a launcher end the job
    torch: str = ""
    hidden: list[str] = dataclasses.field(default_factory=list)  # libraries
    stand_ins: list[str] = dataclasses.field(default_factory=list)  # kernels
    # The rest are of the exception that ends it. Times are by the monotonic clock.
    message: str = ""
    has_raised: bool = False
    line_began: float = 0  # the user's line that raised it, or the model's last call if that began later
    last_model_call: float = 0
    is_refusal: bool = False  # a refused connection, or what a library has made of one
    is_after_training: bool = False  # outside every loop around the last update


class FailedEntry(EndEntry):
    """Of a process that neither was a rank nor called a model."""


@dataclasses.dataclass(kw_only=True)
class OutcomeEntry(JournalEntry):
    """The end of a process under `memory` or `watch`, which have schemas of their own."""

    rank: int
    takes_part: bool
    stopped: bool  # by dpcheck
    torch: str
    # Of the exception that ends it.
    message: str = ""
    traceback: str = ""
    is_out_of_memory: bool = False


class ScriptJournal:
    """One process's, by their kind."""

    meetings: list[MeetingEntry]
    met: list[MetEntry]
    nodes: list[NodesEntry]
    checkpoints: list[CheckpointEntry]
    sought: list[SoughtEntry]
    restores: list[RestoreEntry]
    states: list[StateEntry]
    wrappers: list[WrapperEntry]
    engines: list[EngineEntry]
    empty_weights: list[EmptyWeightEntry]
    roots: list[RootEntry]
    pieces: list[PiecesEntry]
    layouts: list[LayoutEntry]
    own_saves: list[OwnSaveEntry]
    updates: list[UpdateEntry]
    phases: list[PhaseEntry]
    courses: list[CourseEntry]
    evaluations: list[EvaluationEntry]
    conditions: list[ConditionEntry]
    epoch_loops: list[EpochLoopEntry]
    handlers: list[HandlerEntry]
    scans: list[ScanEntry]
    filled: list[FilledEntry]
    results: list[ResultEntry]
    steps: list[StepEntry]
    frozen: list[FrozenEntry]
    backwards: list[BackwardEntry]
    clips: list[ClipEntry]
    schedules: list[ScheduleEntry]
    trainers: list[TrainerEntry]
    factors: list[FactorEntry]
    joins: list[JoinEntry]
    saves: list[SaveEntry]
    enlarged: list[EnlargedEntry]
    evaluated_in: list[EvaluatedInEntry]
    unsynced: list[UnsyncedEntry]
    epochs: list[EpochEntry]
    evaluating: list[EvaluatingEntry]
    orders: list[OrderEntry]
    batches: list[BatchEntry]
    epoch_ends: list[EpochEndEntry]
    cuts: list[CutEntry]
    identities: list[IdentityEntry]
    rows: list[RowsEntry]
    evaluated_rows: list[EvaluatedRowsEntry]
    draws: list[DrawEntry]
    collectives: list[CollectiveEntry]
    gpus: list[GpuEntry]
    accesses: list[AccessEntry]
    contents: list[ContentEntry]
    loads: list[LoadEntry]
    texts: list[TextEntry]
    lines: list[LinesEntry]
    trail: list[TrailEntry]
    snapshots: list[SnapshotEntry]
    models: list[ModelEntry]
    model_uses: list[ModelUseEntry]
    uncopied: list[UncopiedEntry]
    finished: list[EndEntry]
    failed: list[FailedEntry]
