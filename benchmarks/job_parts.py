"""The parts that time `dpcheck memory` and `dpcheck watch`."""

from collections.abc import Iterator
from functools import partial

from bench import HERE, Bench
from figures import GIB, Figure
from timed_runs import Refused, in_turns, timed

WATCHED = HERE / "scripts/watched_training.py"
ONE_RANK = "env", "RANK=0", "WORLD_SIZE=1", "MASTER_ADDR=127.0.0.1", "MASTER_PORT=29517"


def memory(bench: Bench) -> Iterator[Figure]:
    bench.need("transformers")
    script = HERE / "scripts/llama_7b.py"
    run = timed([bench.dpcheck, "memory", "--devices=virtual", "--nproc=8", script], memory=True)
    yield Figure("`memory` of a Llama of 7B under FSDP2 on 8 ranks", run.seconds, under=180)
    yield Figure("The same: peak memory", run.memory.tree_peak, unit="bytes", under=8 * GIB)


def watch(bench: Bench) -> Iterator[Figure]:
    bench.need_gpu()
    bench.need("transformers")
    weights: dict[str, set[str]] = {}

    def train(model: str, updates: int, *before: object, figure: str = "seconds") -> float:
        figures = timed([*ONE_RANK, *before, bench.python, WATCHED, model, updates]).json_lines()[0]
        weights.setdefault(f"{model} {updates}", set()).add(figures["weights"])
        return figures[figure]

    watched = bench.dpcheck, "watch"
    for work, model, updates, most in (("GPT-2 under DDP", "gpt2", 120, 1.01), ("A packed LSTM", "lstm", 2500, 1.03)):
        sides = partial(train, model, updates, *watched), partial(train, model, updates)
        yield Figure(f"{work}, watched and not", *in_turns(bench.repeats or 3, *sides), at_most=most)
    if any(len(found) > 1 for found in weights.values()):
        raise Refused("the runs ended with different weights")
    growth = train("lstm", 20_000, *watched, figure="growth")
    yield Figure("What the watched LSTM's host memory gains in 20,000 updates", growth, unit="bytes", under=16 << 20)
