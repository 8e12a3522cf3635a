"""Runs a test's body in processes of its own, since virtual GPUs cannot be uninstalled.

One server installs them and imports torch; each body is forked from it. A body must print nothing, which makes every
test also a test that virtual GPUs are silent.
"""

import atexit
import functools
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

DEADLINE_SECONDS = 300


def on_virtual_gpus(count=2, ranks=0):
    """With `ranks`, the body runs that many times at once, each on its own GPU and in one "nccl" group."""

    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            with tempfile.TemporaryDirectory() as folder:
                order = {"file": body.__code__.co_filename, "name": body.__name__, "arguments": arguments}
                print(
                    json.dumps(dict(order, count=count, ranks=ranks, folder=folder)), file=_server().stdin, flush=True
                )
                statuses = json.loads(_server().stdout.readline())
                output = "".join(path.read_text() for path in sorted(Path(folder).glob("*.log")))
            assert not any(statuses) and not output, f"exit statuses {statuses}\n{output}"

        return test

    return decorate


@functools.cache
def _server():
    server = subprocess.Popen([sys.executable, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.communicate)
    return server


def _run(order, rank):
    import torch

    from dpcheck import virtual_gpu

    virtual_gpu.install(order["count"])
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "(?s).*deprecated")  # torch's own notices, which a real GPU gets too
    if order["ranks"]:
        torch.cuda.set_device(rank)
        store = torch.distributed.FileStore(f"{order['folder']}/store", order["ranks"])
        torch.distributed.init_process_group("nccl", store=store, rank=rank, world_size=order["ranks"])
    runpy.run_path(order["file"])[order["name"]].__wrapped__(**order["arguments"])
    assert virtual_gpu.take_refusal() is None
    if order["ranks"]:
        torch.distributed.barrier(device_ids=[rank])


def _fork(order, rank):
    if child := os.fork():
        return child
    status = 1
    try:
        os.chdir(order["folder"])
        log = os.open(f"{rank}.log", os.O_WRONLY | os.O_CREAT)
        os.dup2(log, 1)
        os.dup2(log, 2)
        signal.alarm(DEADLINE_SECONDS)
        _run(order, rank)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _serve():
    from dpcheck import virtual_gpu

    virtual_gpu.install(1)
    import pytest  # noqa: F401
    import torch._dynamo  # every optimiser imports it, which takes seconds

    torch.set_num_threads(1)
    for line in sys.stdin:
        order = json.loads(line)
        children = [_fork(order, rank) for rank in range(order["ranks"] or 1)]
        print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]), flush=True)


if __name__ == "__main__":
    _serve()
