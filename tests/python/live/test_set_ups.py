"""Trials run in forks of a few set-ups, and give what a new start of the script would."""

import pytest

SCRIPT = """
import json, logging.handlers, os, queue, time, torch, torch.distributed as dist
from concurrent.futures import ThreadPoolExecutor
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("nccl")
rank, world = dist.get_rank(), dist.get_world_size()
torch.cuda.set_device(rank)
torch.manual_seed(0)
if rank == 0:
    with open("set-ups.txt", "a") as file:
        print(world, file=file)
data = torch.randn(48, 3)
model = nn.parallel.DistributedDataParallel(nn.Linear(3, 2).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
{set_up}
loader = DataLoader(data, 4, sampler=DistributedSampler(data, shuffle=False))
for step, batch in enumerate(loader):
    optimizer.zero_grad()
    loss = model(batch.cuda()).square().mean() * (1 + step) * {factor}
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    {each_step}
with torch.no_grad():
    total = sum(model(batch.cuda()).square().sum() for batch in loader)
dist.all_reduce(total)
print(f"validation {{total.item():.5f}}")
"""
# What a fork does not have by itself: how it is made, and how each step uses it.
LEFTOVERS = {
    "a log's thread": (
        "lines = queue.Queue(1)\nlogging.handlers.QueueListener(lines).start()",
        "lines.put(logging.makeLogRecord({}))",
    ),
    "an open file": (
        "open(f'{rank}.txt', 'w').write('0123456789' * 2)\ndigits = open(f'{rank}.txt', 'rb', 0)",
        "assert int(digits.read(1)) == step % 10",
    ),
    "a rewritten file": (
        "json.dump(0, open(f'{rank}.json', 'w'))",
        "assert json.load(open(f'{rank}.json')) == step; json.dump(step + 1, open(f'{rank}.json', 'w'))",
    ),
    "shared memory": ("count = torch.zeros(()).share_memory_()", "assert count == step; count += 1"),
    "new folders": ("os.mkdir(f'run-{rank}')", "os.mkdir(f'run-{rank}/{step}')"),
    "a later group": ("", "step == 1 and dist.all_reduce(torch.ones(1), group=dist.new_group(backend='gloo'))"),
    "a pool of threads": ("pool = ThreadPoolExecutor(1)\npool.submit(int).result()", "pool.submit(int).result()"),
    "a store": ("store = dist.distributed_c10d._get_default_store()", "store.add('steps', 1)"),
}


def check(execute, *options, set_up="", each_step="", factor="1"):
    text = SCRIPT.format(set_up=set_up, each_step=each_step, factor=factor)
    return execute("--nproc", 2, *options, "train.py", files={"train.py": text})


def count_set_ups(done):
    return len((done.folder / "set-ups.txt").read_text().split())


def test_a_healthy_script_is_set_up_three_times(execute):
    set_up, each_step = LEFTOVERS["a log's thread"]
    done = check(execute, "--allow-write", "/", set_up=set_up, each_step=each_step)
    done.assert_passed()
    held = {one["name"] for one in done.results[0]["checks"] if one["status"] == "held"}
    assert (count_set_ups(done), {"updates", "clipping", "metrics"} - held) == (3, set()), done


def test_a_faulty_one_four_times(execute):
    done = check(execute, "--allow-write", "/", factor="1 / world")
    assert (done.assert_found("loss-weighting")["confirmed"], count_set_ups(done)) == (True, 4), done


@pytest.mark.corpus
@pytest.mark.parametrize("name", LEFTOVERS)
def test_what_a_fork_lacks_costs_no_check(execute, name):
    set_up, each_step = LEFTOVERS[name]
    done = check(execute, set_up=set_up, each_step=each_step)
    done.assert_passed()
    assert done.results[0]["not_checked"] == [], done


@pytest.mark.corpus
def test_a_set_up_that_never_repeats_is_no_finding(execute):
    done = check(execute, set_up="began = time.time() % 1 + 1", factor="began")
    assert (done.status, done.findings, "differ by themselves" in done.stdout) == (3, [], True), done


@pytest.mark.corpus
def test_what_ran_before_the_scripts_own_error_is_compared(execute):
    done = check(execute, each_step="assert step < 3", factor="1 / world")
    assert [finding["code"] for finding in done.findings] == ["fails-on-cpu", "loss-weighting"], done
