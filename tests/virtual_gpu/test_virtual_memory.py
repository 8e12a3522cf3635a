"""Predicting a real card's peak memory: cuDNN's share of it, and the shapes-only mode."""

import resource
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from virtual_process import on_virtual_gpus

from dpcheck.virtual_gpu._library import library

GIB = 1 << 30


def shapes_only(on=True):
    library().dpcheck_virtual_gpu_set_shapes_only(on)


def host_peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def peak_of_step(model, batch, loss=torch.mean):
    torch.cuda.reset_peak_memory_stats()
    loss(model(batch)).backward()
    return torch.cuda.max_memory_allocated()


class Speakers(nn.Module):
    def __init__(self, hidden=512, classes=300_000):
        super().__init__()
        self.lstm = nn.LSTM(80, hidden, 3, batch_first=True)
        self.head = nn.Sequential(nn.Linear(hidden, 256), nn.Dropout(), nn.Linear(256, classes))

    def forward(self, frames):
        return self.head(self.lstm(frames)[0][:, -1])


def speakers_peak(rows):
    with torch.device("cuda"):
        labels = torch.zeros(rows, dtype=torch.long)
        return peak_of_step(Speakers(), torch.zeros(rows, 800, 80), lambda y: functional.cross_entropy(y, labels))


def convnet():
    blocks = [
        nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2))
        for a, b in ((3, 64), (64, 128), (128, 256))
    ]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(256, 10))


def transformer(width, layers, dropout):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 8, 4 * width, dropout, batch_first=True), layers)


@pytest.mark.parametrize(("table", "steps"), [("fitted", 22), ("fresh", 76)])
@on_virtual_gpus()
def test_every_large_step_comes_within_a_tenth_of_an_h100(table, steps):
    shapes_only()
    errors = runpy.run_path(str(Path(__file__).with_name("rnn_steps.py")))["relative_errors"](table)
    assert len(errors) == steps and max(errors) <= 0.1, errors


@on_virtual_gpus()
def test_whole_models_come_near_an_h100():
    shapes_only()
    measured = {64: 3_260_878_848, 128: 5_765_270_528, 256: 10_773_665_280, 384: 15_782_713_856, 512: 20_793_199_616}
    assert {rows: speakers_peak(rows) for rows in measured} == pytest.approx(measured, rel=0.05)
    with torch.device("cuda"):
        assert peak_of_step(convnet(), torch.zeros(128, 3, 224, 224)) == pytest.approx(8_573_104_640, rel=0.05)
        assert peak_of_step(transformer(512, 6, 0.1), torch.zeros(64, 512, 512)) == pytest.approx(
            8_127_417_856, rel=0.05
        )


@on_virtual_gpus()
def test_eleven_gib_hold_256_rows_and_not_512():
    shapes_only()
    library().dpcheck_virtual_gpu_set_capacity(11 * GIB)
    peak = speakers_peak(256)
    reserve = library().dpcheck_virtual_gpu_peak_reserve_bytes(0)
    assert reserve == 256 * 800 * 512 * 4 * (3 * 6 - 1)
    assert GIB < library().dpcheck_virtual_gpu_peak_workspace_bytes(0) < peak - reserve
    with pytest.raises(torch.OutOfMemoryError):
        speakers_peak(512)


@on_virtual_gpus()
def test_huge_steps_take_no_host_memory():
    shapes_only()
    before = host_peak()
    assert speakers_peak(2048) > 80e9
    with torch.device("cuda"):
        model, frames = nn.DataParallel(Speakers()), torch.zeros(2048, 800, 80)
    assert peak_of_step(model, frames) > 40e9 and torch.cuda.max_memory_allocated(1) > 40e9
    assert host_peak() - before < GIB // 4


def heavy_calls():
    """Each takes a batch of 16-channel images."""
    layers = [
        nn.Conv2d(16, 8, 3, stride=2, dilation=2, groups=2),
        nn.ConvTranspose2d(16, 4, 3, stride=2, output_padding=1),
        nn.BatchNorm2d(16),
        nn.InstanceNorm2d(16),
        nn.GroupNorm(4, 16),
        nn.LayerNorm(64),
        nn.RMSNorm(64),
        nn.Linear(64, 32),
        nn.MaxPool2d(2),
        nn.MaxPool3d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(7),
        nn.Upsample(scale_factor=2),
        nn.ReflectionPad2d((1, 2, 3, 4)),
        nn.Softmax(1),
        *(kind() for kind in (nn.Dropout, nn.ReLU, nn.ReLU6, nn.PReLU, nn.GELU, nn.GLU, nn.Hardswish, nn.Mish)),
    ]
    words, gru = nn.Embedding(100, 1024).cuda(), nn.GRU(1024, 16, batch_first=True, bidirectional=True).cuda()

    def packed(x):
        lengths = torch.linspace(64, 8, len(x)).long().flip(0)
        sequences = nn.utils.rnn.pack_padded_sequence(x.view(-1, 64, 1024), lengths, True, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(gru(sequences)[0], batch_first=True)[0]

    return [
        *(layer.cuda() for layer in layers),
        packed,
        lambda x: words(x.new_ones(len(x), 64, dtype=torch.long)),
        lambda x: functional.cross_entropy(x, x.new_zeros(len(x), 64, 64, dtype=torch.long), reduction="none"),
        lambda x: functional.scaled_dot_product_attention(x, x, x, is_causal=True),
        lambda x: functional.mse_loss(x, x.detach()),
        lambda x: functional.binary_cross_entropy_with_logits(x, x.detach()),
        lambda x: functional.logsigmoid(torch._weight_norm(x, x[:, :1, :1, :1], 0)).unfold(2, 2, 2),
        lambda x: x.flatten().dot(x.flatten()) + torch.multinomial(x.detach().flatten(1), 3),
        lambda x: torch.cat([x, x @ x], 1).flip(0).std(1),
        lambda x: torch.where(x[0] > 0, x.abs(), 1.0).masked_fill(x[0] < 0, 0)[:, [1, 2]],
        lambda x: x.half().softmax(-1, torch.float32).logsumexp(1),
    ]


@on_virtual_gpus()
def test_heavy_operators_give_the_usual_shapes_without_running():
    def outline(call, rows):
        x = torch.ones(rows, 16, 64, 64, device="cuda", requires_grad=True)
        y = call(x)
        y.sum().backward()
        return y.shape, y.dtype, None if x.grad is None else x.grad.shape

    for position, call in enumerate(heavy_calls()):
        shapes_only(False)
        computed = outline(call, 2)
        shapes_only()
        assert outline(call, 2) == computed, (position, call)
        before = host_peak()
        outline(call, 1024)  # 256 MiB
        assert host_peak() - before < 64 << 20, (position, call)


@pytest.mark.parametrize("kind", ["lstm", "convnet", "transformer"])
@on_virtual_gpus()
def test_both_modes_have_the_same_peak(kind):
    build, sizes = {
        "lstm": (lambda: Speakers(128, 1000), (16, 64, 80)),
        "convnet": (convnet, (4, 3, 32, 32)),
        "transformer": (lambda: transformer(128, 2, 0), (8, 64, 128)),
    }[kind]
    computed = peak_of_step(build().cuda(), torch.ones(sizes).cuda())
    shapes_only()
    assert peak_of_step(build().cuda(), torch.ones(sizes).cuda()) == pytest.approx(computed, rel=0.001)


@on_virtual_gpus()
def test_only_large_floats_lose_their_values_and_only_while_the_mode_is_on():
    shapes_only()
    assert torch.ones(1 << 20, device=1).sum().item() == 0
    assert torch.ones(1000, device=1).sum().item() == 1000
    assert (torch.arange(1 << 20, device=1) % 2 == 0).sum().item() == 1 << 19
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.ones(512, 512, device=1) @ torch.ones(511, 512, device=1)
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(1 << 20, device=0) + torch.ones(1 << 20, device=1)
    shapes_only(False)
    assert torch.ones(1 << 20, device=1).sum().item() == 1 << 20


@on_virtual_gpus(ranks=2)
def test_ddp_moves_no_large_gradients():
    shapes_only()
    before = host_peak()
    model = nn.parallel.DistributedDataParallel(nn.Linear(1 << 14, 1 << 14, device="cuda"))
    for _ in range(2):
        assert peak_of_step(model, torch.ones(8, 1 << 14, device="cuda")) > 3 * GIB  # weights, gradients, buckets
    assert host_peak() - before < GIB // 4


@on_virtual_gpus()
def test_an_lstm_holds_cudnns_reserve_until_its_graph_is_freed():
    layer, x = nn.LSTM(8, 16, 3).cuda(), torch.ones(16, 4, 8).cuda()
    output_bytes, state_bytes = 16 * 4 * 16 * 4, 2 * 1024
    layer(x)[0].sum().backward()  # so that the gradients are there already
    before = torch.cuda.memory_allocated()
    output = layer(x)[0]
    output.sum().backward(retain_graph=True)
    assert torch.cuda.memory_allocated() - before == 6 * 3 * output_bytes + state_bytes
    output.sum().backward()
    assert torch.cuda.memory_allocated() - before == output_bytes
