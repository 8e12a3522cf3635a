"""DataParallel, collectives under the name "nccl", and DistributedDataParallel."""

import copy
import datetime
import os
import socket
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel
from virtual_process import on_virtual_gpus


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(4, 6, batch_first=True), nn.Linear(6, 3)

    def forward(self, x):
        self.rnn.flatten_parameters()
        return self.head(self.rnn(x)[0])


def gradients(model, x):
    model.zero_grad()
    model(x).square().mean().backward()
    return [parameter.grad.to("cpu", copy=True) for parameter in model.parameters() if parameter.grad is not None]


@pytest.mark.parametrize("devices", [[0, 1], [0, 0], [2, 0, 1, 3]])
@on_virtual_gpus(4)
def test_data_parallel(devices):
    model, x = Tagger(), torch.randn(7, 5, 4)
    expected = gradients(model, x)
    torch.testing.assert_close(gradients(nn.DataParallel(model.to(devices[0]), devices), x), expected)


@on_virtual_gpus()
def test_data_parallel_keeps_its_real_faults():
    model = nn.Linear(2, 2).cuda()
    offset = torch.ones(2).cuda()
    hook = model.register_forward_hook(lambda _, inputs, output: output + offset)
    with pytest.raises(RuntimeError, match=r"(?s)replica 1.*cuda:1 and cuda:0"):
        nn.DataParallel(model)(torch.ones(4, 2))
    hook.remove()
    with pytest.raises(RuntimeError, match=r"index 1 has invalid shape \[1, 3\], but expected \[1, 2\]"):
        nn.parallel.gather([torch.ones(1, 2, device=0), torch.ones(1, 3, device=1)], 0)
    first, second = nn.parallel.scatter(torch.ones(2, 4, 3).cuda(), [0, 1], dim=1)
    assert not first.is_contiguous() and second.is_contiguous()


def mine(*values):
    return torch.tensor(values, device="cuda", dtype=torch.float32) + 10 * dist.get_rank()


@on_virtual_gpus(ranks=2)
def test_a_batch_of_transfers_may_go_to_the_rank_itself():
    sent, received = [mine(1), mine(2)], [mine(0), mine(0)]
    calls = [dist.P2POp(dist.irecv, received[peer], peer) for peer in (0, 1)]
    calls += [dist.P2POp(dist.isend, sent[peer], peer) for peer in (0, 1)]
    for work in dist.batch_isend_irecv(calls):
        work.wait()
    assert [one.item() for one in received] == [1 + dist.get_rank(), 11 + dist.get_rank()]


@on_virtual_gpus(ranks=2)
def test_torchs_own_debugging_and_profiling_work():
    errors = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # both log a great deal
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    dist.all_gather_object(gathered := [None, None], dist.get_rank())
    dist.set_debug_level(dist.DebugLevel.OFF)
    with torch.profiler.profile() as profile:
        dist.all_reduce(mine(1))
    os.dup2(errors, 2)
    assert gathered == [0, 1]
    assert [event.name for event in profile.events()].count("nccl:all_reduce") == 1


@on_virtual_gpus(ranks=2)
def test_reductions():
    rank = dist.get_rank()
    for operation, expected in (("SUM", 12), ("AVG", 6), ("MAX", 11), ("PRODUCT", 11)):
        dist.all_reduce(x := mine(1), getattr(dist.ReduceOp, operation))
        assert x.item() == expected
    assert dist.all_reduce(x := mine(1), async_op=True).get_future().wait()[0].device == x.device
    dist.reduce(x := mine(1), 1)
    assert rank == 0 or x.item() == 12
    dist.reduce_scatter(x, [mine(1), mine(2)])
    assert x.item() == 12 + 2 * rank
    dist.reduce_scatter_tensor(x, mine(1, 2).view(2, 1), dist.ReduceOp.AVG)
    assert x.item() == 6 + rank
    with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
        dist.all_reduce(torch.ones(1))
    with pytest.raises(ValueError, match="Tensors must be contiguous"):
        dist.all_reduce(mine(1, 2, 3)[::2])


@on_virtual_gpus(ranks=2)
def test_data_movement():
    rank = dist.get_rank()
    dist.broadcast(x := mine(1), 1)
    assert x.item() == 11
    dist.all_gather(parts := [mine(0), mine(0)], mine(1))
    assert torch.cat(parts).tolist() == [1, 11]
    dist.all_gather(parts := [mine(0), mine(0, 0)], mine(*range(rank + 1)))
    assert torch.cat(parts).tolist() == [0, 10, 11]
    dist.all_gather_into_tensor(stacked := mine(0, 0, 0, 0).view(2, 2), mine(1, 2))
    assert stacked.tolist() == [[1, 2], [11, 12]]
    dist.gather(mine(3), parts := [mine(0), mine(0)] if rank == 0 else None)
    assert rank == 1 or torch.cat(parts).tolist() == [3, 13]
    dist.scatter(x, [mine(4), mine(5)] if rank == 0 else None)
    assert x.item() == 4 + rank
    dist.all_to_all(parts := [mine(0), mine(0)], [mine(1), mine(2)])
    dist.all_to_all_single(joined := mine(0, 0), mine(1, 2))
    assert torch.cat(parts).tolist() == joined.tolist() == [1 + rank, 11 + rank]
    dist.all_gather_object(objects := [None, None], {"rank": rank})
    assert objects == [{"rank": 0}, {"rank": 1}]


@on_virtual_gpus(ranks=2)
def test_both_ranks_may_send_first():
    peer, received = 1 - dist.get_rank(), mine(0)
    operations = [dist.P2POp(dist.isend, mine(1), peer), dist.P2POp(dist.irecv, received, peer)]
    for work in dist.batch_isend_irecv(operations) * 2:
        work.wait()
    assert received.item() == 1 + 10 * peer


@on_virtual_gpus(3, ranks=3)
def test_subgroups():
    pair, x = dist.new_group([0, 2]), mine(1)
    if dist.get_rank() != 1:
        dist.all_reduce(x, group=pair)
        assert dist.get_backend(pair) == "nccl"
    assert x.item() == (11 if dist.get_rank() == 1 else 22)


def listening_addresses():
    links = {os.path.realpath(path).rpartition("/")[2] for path in Path("/proc/self/fd").iterdir()}
    tables = [path for path in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if path.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in links}


@pytest.mark.parametrize("backend", ["nccl", None, "cpu:gloo,cuda:nccl", "gloo"])
@pytest.mark.parametrize("bound", [False, True])
@on_virtual_gpus()
def test_ways_to_start_listen_on_loopback_only(backend, bound):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    device = torch.device("cuda:1")
    dist.init_process_group(backend, address, datetime.timedelta(seconds=60), 1, 0, device_id=device if bound else None)
    dist.all_reduce(x := torch.ones(1, device=device), group=dist.new_group([0]))
    assert x.item() == 1 and dist.get_backend() == (backend or "nccl")
    assert listening_addresses() == {"0100007F"}
    dist.destroy_process_group()


def wrapped_and_whole(model, **options):
    """The model under DDP with this rank's rows, and a copy on the CPU with all the rows."""
    x, rank = torch.randn(4, 5, 4), dist.get_rank()
    return DistributedDataParallel(copy.deepcopy(model).cuda(), [rank], **options), x.chunk(2)[rank], x


@pytest.mark.parametrize("option", [None, "find_unused_parameters", "gradient_as_bucket_view", "static_graph"])
@on_virtual_gpus(ranks=2)
def test_ddp_options(option):
    model = Tagger()
    if option in ("find_unused_parameters", "static_graph"):
        model.spare = nn.Linear(1, 1)
    wrapped, shard, x = wrapped_and_whole(model, **({option: True} if option else {}))
    for _ in range(3):
        torch.testing.assert_close(gradients(wrapped, shard), gradients(model, x))


@pytest.mark.parametrize("hook", ["allreduce_hook", "fp16_compress_hook", "bf16_compress_hook", "powerSGD_hook"])
@on_virtual_gpus(ranks=2)
def test_ddp_communication_hooks(hook):
    model = Tagger()
    wrapped, shard, x = wrapped_and_whole(model, bucket_cap_mb=1e-4)
    if hook == "powerSGD_hook":
        # At full rank the approximation is exact.
        state = powerSGD_hook.PowerSGDState(None, 6, start_powerSGD_iter=2, min_compression_rate=0.1)
        wrapped.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    else:
        wrapped.register_comm_hook(None, getattr(default_hooks, hook))
    for _ in range(3):
        torch.testing.assert_close(gradients(wrapped, shard), gradients(model, x), atol=2e-3, rtol=2e-2)


@on_virtual_gpus(ranks=2)
def test_ddp_join_and_no_sync():
    wrapped = DistributedDataParallel(nn.Linear(1, 1, bias=False).cuda())
    with wrapped.no_sync():
        wrapped(mine(1)).backward()
    assert wrapped.module.weight.grad.item() == mine(1).item()
    with wrapped.join():
        for _ in range(1 + dist.get_rank()):
            wrapped.zero_grad()
            wrapped(mine(1)).backward()
    assert wrapped.module.weight.grad.item() == (6, 5.5)[dist.get_rank()]


@on_virtual_gpus(ranks=2)
def test_sync_batch_norm_with_uneven_shards():
    whole, x, weights = nn.BatchNorm1d(3), torch.randn(5, 3, 4).requires_grad_(), torch.randn(5, 3, 4)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(whole)).cuda()
    rows = (slice(0, 2), slice(2, 5))[dist.get_rank()]
    shard = x.detach()[rows].cuda().requires_grad_()
    expected, actual = whole(x), synced(shard)
    expected.backward(weights)
    actual.backward(weights[rows].cuda())
    for parameter in synced.parameters():
        dist.all_reduce(parameter.grad)
    torch.testing.assert_close(
        (actual, shard.grad, synced.weight.grad, synced.bias.grad, synced.state_dict()),
        (expected[rows], x.grad[rows], whole.weight.grad, whole.bias.grad, whole.state_dict()),
        check_device=False,
    )


@on_virtual_gpus(ranks=2)
def test_zero_redundancy_optimiser():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    model = Tagger()
    wrapped, shard, x = wrapped_and_whole(model)
    sharded = ZeroRedundancyOptimizer(wrapped.parameters(), torch.optim.SGD, lr=0.1, momentum=0.9)
    plain = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for _ in range(2):
        for module, rows, optimiser in ((wrapped, shard, sharded), (model, x, plain)):
            gradients(module, rows)
            optimiser.step()
    sharded.consolidate_state_dict()
    torch.testing.assert_close(wrapped.module.state_dict(), model.state_dict(), check_device=False)
