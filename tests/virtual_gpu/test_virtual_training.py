"""The machinery around a training step."""

import copy
import inspect

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset
from virtual_process import on_virtual_gpus


def optimisers():
    for name, kind in vars(torch.optim).items():
        if inspect.isclass(kind) and issubclass(kind, torch.optim.Optimizer) and name != "Optimizer":
            # torch 2.11 keeps Adagrad's fused step to the CPU.
            modes = ("foreach",) if name == "Adagrad" and torch.__version__ < "2.12" else ("foreach", "fused")
            yield name, ""
            yield from ((name, mode) for mode in modes if mode in inspect.signature(kind).parameters)


def small_model():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Dropout(0.5), nn.Linear(8, 3))


@pytest.mark.parametrize(("name", "mode"), list(optimisers()))
@on_virtual_gpus()
def test_optimiser(name, mode):
    start = nn.Embedding(5, 4, sparse=name == "SparseAdam")

    def train(device, **options):
        model = copy.deepcopy(start).to(device)
        optimiser = getattr(torch.optim, name)(model.parameters(), lr=0.01, **options)

        def closure():
            optimiser.zero_grad()
            loss = model(torch.tensor([0, 2, 2], device=device)).square().sum()
            loss.backward()
            return loss

        for _ in range(3):
            optimiser.step(closure)
        return model.weight.cpu()

    trained = train("cuda:1", **({mode: True} if mode else {}))
    assert not torch.equal(trained, start.weight)
    torch.testing.assert_close(trained, train("cpu"))


@on_virtual_gpus()
def test_foreach_spans_devices_and_counts_versions():
    tensors = [torch.ones(2, device=device) for device in ("cuda:0", "cuda:1", "cpu")]
    versions = [tensor._version for tensor in tensors]
    torch._foreach_mul_(tensors, 3)
    assert [tensor.tolist() for tensor in tensors] == [[3, 3]] * 3
    assert all(tensor._version > version for tensor, version in zip(tensors, versions, strict=True))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@on_virtual_gpus()
def test_autocast(dtype):
    dtype = getattr(torch, dtype)
    layers = nn.ModuleList([nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4), nn.TransformerEncoderLayer(6, 2, 8, 0.0)]).cuda()
    recurrent, cell, x = nn.LSTM(6, 6).cuda(), nn.GRUCell(6, 6).cuda(), torch.randn(3, 4, 6, device="cuda")

    def run():
        hidden = recurrent(nn.Sequential(*layers)(x))[0]
        scores = cell(hidden[0], hidden[1])
        return scores, scores.softmax(1), F.cross_entropy(scores, torch.arange(4, device="cuda"))

    with torch.autocast("cuda", dtype):
        scores, probabilities, loss = run()
    assert (scores.dtype, probabilities.dtype, loss.dtype) == (dtype, torch.float32, torch.float32)
    actual, expected = (torch.autograd.grad(value, recurrent.weight_ih_l0) for value in (loss, run()[2]))
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0.05)


@pytest.mark.parametrize("fused", [False, True])
@on_virtual_gpus()
def test_grad_scaler_skips_an_overflow(fused):
    model = nn.Linear(2, 1).cuda()
    optimiser, scaler = torch.optim.Adam(model.parameters(), fused=fused), torch.amp.GradScaler(init_scale=2.0**16)
    moved = []
    for _ in range(2):
        before = model.weight.clone()
        optimiser.zero_grad()
        with torch.autocast("cuda"):
            loss = model(torch.ones(1, 2, device="cuda")).sum()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        moved.append(not torch.equal(before, model.weight))
    assert moved == [False, True] and scaler.get_scale() == 2.0**15


@on_virtual_gpus()
def test_clipping_across_devices():
    parameters = [nn.Parameter(torch.zeros(1, device=index)) for index in range(2)]
    for parameter, value in zip(parameters, (3.0, 4.0), strict=True):
        parameter.grad = torch.full_like(parameter, value)
    assert nn.utils.clip_grad_norm_(parameters, 1.0).item() == pytest.approx(5)
    nn.utils.clip_grad_value_(parameters, 0.7)
    assert [parameter.grad.item() for parameter in parameters] == pytest.approx([0.6, 0.7])


@pytest.mark.parametrize("reentrant", [False, True])
@on_virtual_gpus()
def test_checkpointing_replays_dropout(reentrant):
    head, recurrent = small_model().to(1), nn.GRU(6, 6, 2, dropout=0.5).to(1)
    x = torch.randn(4, 2, 6, device=1, requires_grad=True)

    def gradient(run):
        torch.manual_seed(1)
        x.grad = None
        run(lambda x: head(recurrent(x)[0])).sum().backward()
        return x.grad

    plain = gradient(lambda body: body(x))
    torch.testing.assert_close(gradient(lambda body: checkpoint(body, x, use_reentrant=reentrant)), plain)


@on_virtual_gpus()
def test_hooks_see_device_tensors():
    model, x, seen = nn.Linear(2, 2).to(1), torch.ones(1, 2, device=1, requires_grad=True), []
    model.register_forward_hook(lambda _, inputs, output: seen.append(output.device))
    model.register_full_backward_hook(lambda _, inputs, outputs: seen.append(inputs[0].device))
    model.weight.register_post_accumulate_grad_hook(lambda weight: seen.append(weight.grad.device))
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        model(x).sum().backward()
    assert seen == [torch.device("cuda:1")] * 3


@on_virtual_gpus()
def test_pinned_loader_with_workers():
    rows = torch.arange(8.0)
    batches = [batch for (batch,) in DataLoader(TensorDataset(rows), 2, num_workers=1, pin_memory=True)]
    assert all(batch.is_pinned() and batch[1:].is_pinned() for batch in batches) and not rows.is_pinned()
    assert torch.equal(torch.cat([batch.cuda(non_blocking=True) for batch in batches]).cpu(), rows)


@on_virtual_gpus()
def test_save_and_load():
    base = torch.arange(6.0, device="cuda:1")
    for zipped in (True, False):
        torch.save({"base": base, "view": base[2:]}, "state.pt", _use_new_zipfile_serialization=zipped)
        for location, device in ((None, "cuda:1"), ("cuda:0", "cuda:0"), ("cpu", "cpu")):
            loaded = torch.load("state.pt", map_location=location, weights_only=zipped)
            loaded["view"].zero_()
            assert str(loaded["base"].device) == device and loaded["base"].tolist() == [0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("backend", ["eager", pytest.param("aot_eager", marks=pytest.mark.corpus)])
@on_virtual_gpus()
def test_compile_without_code_generation(backend):
    model = nn.Sequential(nn.Conv1d(4, 4, 1), nn.RMSNorm(8), nn.TransformerEncoderLayer(8, 2, 8, 0.0)).to(1)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    for rows in (3, 5):  # the second size makes it compile again, with symbolic shapes
        x = torch.randn(rows, 4, 8, device=1)
        gradients = [torch.autograd.grad(run(x).sin().sum(), model[0].weight) for run in (compiled, model)]
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@on_virtual_gpus()
def test_function_transforms():
    x = torch.randn(3, 4, device=1)
    torch.testing.assert_close(torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(x), x.cos())


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no TorchScript")
@on_virtual_gpus()
def test_torchscript_does_not_fuse():
    model, x = nn.Sequential(nn.Linear(6, 2), nn.Tanh(), nn.Sigmoid()).to(1), torch.randn(2, 6, device=1)
    traced = torch.jit.trace(model, x)
    for _ in range(4):  # it would after a few runs
        torch.testing.assert_close(traced(x), model(x))
