"""Puts the parts together."""

from __future__ import annotations

import random
from collections.abc import Callable

from .._adapter import frames, hooks
from . import failures, nodes, prompts, schedules, snapshots, trainers
from .calls import Calls, unwrap_on_one_gpu
from .checkpoints import Checkpoints
from .conditions import Conditions
from .draws import Draws
from .epochs import Epochs
from .files import Files
from .lines import Lines
from .loaders import Loaders
from .output import Output
from .pace import Pace
from .ranks import Ranks
from .repeats import Repeats
from .restarts import Restarts
from .run import Run
from .shards import Shards
from .updates import Updates
from .variables import Variables
from .weights import Weights
from .zero import Engines


def install(unseeded: random.Random, before_failing: list[Callable[[BaseException], None]]) -> Run:
    """Once in a process. Nothing happens until the run begins."""
    frames.in_script = True
    run = Run()
    unwrap_on_one_gpu(run)
    hooks.install(lambda: unseeded.getrandbits(64))
    weights, pace = Weights(run), Pace(run)
    repeats = Repeats(run, pace)
    calls = Calls(run, weights, repeats, Variables(run, pace))
    shards = Shards(run)
    updates = Updates(run, calls, weights, shards, pace, repeats)
    Engines(run, updates, repeats)
    loaders = Loaders(run, calls, updates, pace, repeats)
    conditions = Conditions(run)
    lines = Lines(run, pace, conditions)
    loaders.before_pinning.append(Ranks(run, lines, pace).note_current_gpu)
    Files(run, shards)
    calls.after_evaluating.append(lines.note_evaluation)
    draws, output = Draws(run, calls), Output(run)
    calls.before_call += [
        loaders.before_call,
        conditions.before_call,
        lambda trains: None if trains else output.note_evaluation(),
    ]
    loaders.after_evaluation.append(output.note_evaluation)
    updates.before_step.append(Epochs(run).before_step)
    updates.after_step.append(draws.end_step)
    run.at_finish.append(draws.end_step)
    run.after_set_up.append(lambda: snapshots.take(run))
    nodes.install(run)
    Restarts(run, updates, loaders)
    schedules.install(run)
    trainers.install(run, loaders)
    prompts.install(run)
    Checkpoints(run)
    failures.install(run, before_failing)
    return run
