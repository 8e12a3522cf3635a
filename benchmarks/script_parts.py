"""The parts that time `dpcheck exec`."""

import csv
import shlex
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial

from bench import HERE, ROOT, Bench
from figures import Figure
from timed_runs import Run, in_turns, timed

LOOP = ROOT / "tests/python/live/corpus/loop"
DDP_TRAINING = HERE / "scripts/ddp_training.py"
SLOW_START = HERE / "scripts/slow_start.py"


def execute(bench: Bench, *words: object, devices: str = "virtual", memory: bool = False, status: int = 0) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        return timed(
            ["env", "-C", scratch, bench.dpcheck, "exec", "--devices", devices, *words], memory=memory, status=status
        )


def seconds(bench: Bench, *words: object, devices: str = "virtual", status: int = 0) -> float:
    return execute(bench, *words, devices=devices, status=status).seconds


def loop(bench: Bench) -> Iterator[Figure]:
    bench.need("accelerate")
    lines = (LOOP / "expected.tsv").read_text(encoding="utf-8").splitlines()
    table = csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE)
    pairs = []
    for row in [row for row in table if row["codes"] == "-" and "/" not in row["file"]][: bench.limit]:
        words = *shlex.split(row["options"]), LOOP / row["file"]
        sides = partial(seconds, bench, *words), partial(seconds, bench, "--no-check", *words)
        pairs.append(in_turns(bench.repeats or 1, *sides))
    checked, plain = map(statistics.median, zip(*pairs, strict=True))
    ratio = statistics.median(ours / theirs for ours, theirs in pairs)
    yield Figure(
        f"A healthy script against `--no-check`, median of {len(pairs)}", checked, plain, at_most=2.5, ratio=ratio
    )


def against_own_step(bench: Bench, work: str, option: str, *script: object) -> Iterator[Figure]:
    ours = seconds(bench, option, *script)
    step = execute(bench, "--no-check", option, HERE / "plain_steps.py", *script).json_lines()[0]["seconds"]
    yield Figure(f"{work}, against one of its own steps", ours, step, under=120)


def trainer(bench: Bench) -> Iterator[Figure]:
    bench.need("transformers", "accelerate")
    work = "Trainer with distilgpt2, 2 x 8 rows of 512 tokens"
    yield from against_own_step(bench, work, "--gpus=2", HERE / "scripts/trainer_distilgpt2.py")


def resnet(bench: Bench) -> Iterator[Figure]:
    bench.need("torchvision")
    yield from against_own_step(bench, "ResNet-50 under DDP, 2 x 32 pictures", "--nproc=2", DDP_TRAINING, "resnet50")


def stacks(bench: Bench) -> Iterator[Figure]:
    bench.need("lightning")
    for work, option, script in (
        ("A language model with no loader", "--nproc=2", "language_model.py"),
        ("An image classifier with mixup and an averaged copy", "--nproc=2", "image_classifier.py"),
        ("A Lightning project", "--gpus=2", "lightning_classifier.py"),
    ):
        words = option, HERE / "scripts" / script
        run, own = execute(bench, *words, memory=True), seconds(bench, "--no-check", *words)
        yield Figure(f"{work}, against its own run", run.seconds, own, under=max(120, 3 * own))
        yield Figure("The same: peak memory", run.memory.tree_peak, unit="bytes", under=8 << 30)


def data(bench: Bench) -> Iterator[Figure]:
    sides = (partial(seconds, bench, "--nproc=2", DDP_TRAINING, "small", rows) for rows in (10_000_000, 1000))
    more, usual = in_turns(bench.repeats or 3, *sides)
    yield Figure("A small script with ten million rows against a thousand", more, usual, at_most=2)


def late(bench: Bench) -> Iterator[Figure]:
    ours = seconds(bench, "--nproc=2", HERE / "scripts/late_fault.py", status=1)
    yield Figure("A fault at update 5,000 of a small loop", ours, under=60)


def nodes(bench: Bench) -> Iterator[Figure]:
    ours = seconds(bench, "--nodes=4", "--nproc=2", DDP_TRAINING, "small")
    yield Figure("A small script on four nodes of two ranks", ours, under=120)


def sharded(bench: Bench) -> Iterator[Figure]:
    run = execute(bench, "--nproc=4", HERE / "scripts/sharded_training.py", memory=True)
    yield Figure("100 million weights under FSDP2, 4 virtual ranks", run.seconds)
    yield Figure("The same: peak memory", run.memory.tree_peak, unit="bytes", under=12 << 30)


def gpt2(bench: Bench) -> Iterator[Figure]:
    bench.need_gpu()
    bench.need("transformers")
    ours = seconds(bench, "--nproc=2", DDP_TRAINING, "gpt2", devices="shared")
    yield Figure("GPT-2 under DDP, 2 x 8 rows of 512 tokens, 2 shared GPUs", ours, under=60)


def set_up(bench: Bench) -> Iterator[Figure]:
    """By how much longer a check takes when the script's set-up waits."""
    pause = 10
    for kind, status, most in (("healthy", 0, 4), ("faulty", 1, 6)):
        sides = (partial(seconds, bench, "--nproc=2", SLOW_START, kind, one, status=status) for one in (pause, 0))
        slow, quick = in_turns(bench.repeats or 1, *sides)
        yield Figure(f"A {kind} script's slow set-up, against one of them", slow - quick, pause, at_most=most)
