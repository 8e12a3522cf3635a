"""Layers give the CPU's outputs and gradients."""

import pytest
import torch
import torch.nn.functional as F
from same_as_cpu import assert_same_as_cpu
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils import parametrizations, rnn
from torch.utils._pytree import tree_leaves
from virtual_process import on_virtual_gpus

# Each takes a batch of shape (3, 4, 6).
LAYERS = {
    "conv": lambda: nn.Sequential(nn.Conv1d(4, 4, 3, groups=2), nn.MaxPool1d(2), nn.ConvTranspose1d(4, 2, 2)),
    "batch_norm": lambda: nn.BatchNorm1d(4),
    "batch_norm_eval": lambda: nn.BatchNorm1d(4).eval(),
    "instance_norm": lambda: nn.InstanceNorm1d(4, affine=True, track_running_stats=True),
    "group_norm": lambda: nn.GroupNorm(2, 4),
    "layer_norm": lambda: nn.LayerNorm(6),
    "rms_norm": lambda: nn.RMSNorm(6),
    "local_response_norm": lambda: nn.LocalResponseNorm(2),
    "weight_norm": lambda: parametrizations.weight_norm(nn.Linear(6, 5)),
    "spectral_norm": lambda: parametrizations.spectral_norm(nn.Linear(6, 5)),
    "orthogonal": lambda: parametrizations.orthogonal(nn.Linear(6, 5)),
    "lstm": lambda: nn.LSTM(6, 5, 2, bidirectional=True, batch_first=True),
    "gru": lambda: nn.GRU(6, 5, 2, bias=False),
    "rnn_tanh": lambda: nn.RNN(6, 5),
    "rnn_relu": lambda: nn.RNN(6, 5, nonlinearity="relu"),
    "transformer": lambda: nn.TransformerEncoderLayer(6, 2, 8, dropout=0.0),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", LAYERS)
@on_virtual_gpus()
def test_layer(name, dtype):
    dtype = getattr(torch, dtype)
    assert_same_as_cpu(LAYERS[name]().to(dtype), torch.randn(3, 4, 6, dtype=dtype))


@pytest.mark.parametrize("bias", [True, False])
@on_virtual_gpus()
def test_cells(bias):
    x, h, c = torch.randn(3, 6), torch.randn(3, 5), torch.randn(3, 5)
    assert_same_as_cpu(nn.LSTMCell(6, 5, bias), x, (h, c))
    assert_same_as_cpu(nn.LSTMCell(6, 5, bias), x, (h, c), call=lambda cell, *inputs: cell(*inputs)[1])
    assert_same_as_cpu(nn.GRUCell(6, 5, bias), x, h)
    assert_same_as_cpu(nn.RNNCell(6, 5, bias), x, h)


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@on_virtual_gpus()
def test_packed_sequences(kind):
    def call(layer, x):
        output, state = layer(rnn.pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False))
        return rnn.pad_packed_sequence(output)[0], state

    assert_same_as_cpu(getattr(nn, kind)(6, 5, 2, bidirectional=True), torch.randn(4, 3, 6), call=call)


@on_virtual_gpus()
def test_rnn_layers_run_one_by_one_under_dropout():
    x = torch.randn(4, 3, 6, dtype=torch.float64)
    # A probability this small drops nothing, and one of 1 drops everything.
    for dropout in (1e-12, 1.0):
        assert_same_as_cpu(nn.LSTM(6, 5, 3, dropout=dropout, bidirectional=True, proj_size=2).double(), x)


@on_virtual_gpus()
def test_attention():
    operands = [torch.randn(2, 2, 5, 8) for _ in range(3)]
    attend = F.scaled_dot_product_attention
    allowed = torch.ones(5, 5).tril().bool()
    for call in (
        lambda _, q, k, v: attend(q, k, v),
        lambda _, q, k, v: attend(q, k, v, is_causal=True, scale=0.3),
        lambda _, q, k, v: attend(q, k, v, allowed.to(q.device)),
        lambda _, q, k, v: attend(q, k, v, q[..., :5]),
        lambda _, q, k, v: attend(q, k[:, :1], v[:, :1], enable_gqa=True),
    ):
        assert_same_as_cpu(nn.Identity(), *operands, call=call)
    half = [operand.cuda().half() for operand in operands]
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        torch.testing.assert_close(attend(*half).float().cpu(), attend(*operands), atol=5e-3, rtol=0)


@on_virtual_gpus()
def test_transformer_fast_path_with_nested_tensors():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    x, padding = torch.randn(2, 4, 8), torch.tensor([[False] * 4, [False, False, True, True]])
    with torch.no_grad(), pytest.warns(UserWarning, match="nested tensors"):
        expected = encoder(x, src_key_padding_mask=padding)
        actual = encoder.to("cuda:1")(x.to("cuda:1"), src_key_padding_mask=padding.to("cuda:1"))
    torch.testing.assert_close(actual.cpu(), expected)
    assert actual[1, 2:].eq(0).all()


@on_virtual_gpus()
def test_ctc_loss():
    def call(loss, scores, targets, lengths):
        return loss(scores.log_softmax(2), targets, lengths + 3, lengths.cpu())

    assert_same_as_cpu(nn.CTCLoss(), torch.randn(6, 2, 5), torch.randint(1, 5, (2, 3)), torch.tensor([3, 2]), call=call)


@on_virtual_gpus()
def test_sparse_gradients_and_products():
    assert_same_as_cpu(nn.Embedding(7, 3, sparse=True), torch.tensor([[1, 1, 5]]))
    assert_same_as_cpu(nn.EmbeddingBag(7, 3, sparse=True), torch.tensor([[1, 1, 5]]))
    adjacency = torch.eye(4).roll(1, 0).to_sparse()
    assert_same_as_cpu(nn.Identity(), torch.randn(4, 3), call=lambda _, x: adjacency.to(x.device) @ x)
    with pytest.warns(UserWarning, match="beta"):
        rows = adjacency.to("cuda:1").to_sparse_csr()
    torch.testing.assert_close((rows @ torch.eye(4, device="cuda:1")).cpu(), adjacency.to_dense())
    torch.testing.assert_close(rows.cpu().to("cuda:0").to_dense().cpu(), adjacency.to_dense())


@on_virtual_gpus()
def test_inference_mode():
    layer, x = nn.GRU(6, 5), torch.randn(4, 3, 6)
    with torch.inference_mode():
        expected = F.rms_norm(layer(x)[0].view(12, 5), [5])
        actual = F.rms_norm(layer.cuda()(x.cuda())[0].view(12, 5), [5])
    torch.testing.assert_close(actual.cpu(), expected)


@pytest.mark.parametrize("device", ["cpu", "cuda:1"])
@pytest.mark.parametrize("name", ["lstm", "projected", "gru", "rnn_relu"])
@on_virtual_gpus()
def test_long_packed_rows_give_what_each_row_gives_alone(name, device):
    layer = {
        "lstm": lambda: nn.LSTM(6, 5, 2, bidirectional=True),
        "projected": lambda: nn.LSTM(6, 5, 2, proj_size=3),
        "gru": lambda: nn.GRU(6, 5, 3, bias=False, bidirectional=True),
        "rnn_relu": lambda: nn.RNN(6, 5, nonlinearity="relu"),
    }[name]().to(device, torch.float64)
    rows = [torch.randn(length, 6).to(device, torch.float64).requires_grad_() for length in (16, 70, 1, 33, 32, 70)]
    is_lstm = isinstance(layer, nn.LSTM)
    shapes = [part.shape for part in tree_leaves(layer(rows[0])[1])]
    first = [torch.randn(passes, len(rows), width).to(rows[0]).requires_grad_() for passes, width in shapes]

    def with_gradients(results):
        loss = sum(result.sin().sum() for result in results)
        return results, torch.autograd.grad(loss, [*rows, *first, *layer.parameters()])

    output, last = layer(rnn.pack_sequence(rows, enforce_sorted=False), tuple(first) if is_lstm else first[0])
    starts = [tuple(part[:, i].contiguous() for part in first) for i in range(len(rows))]
    alone = [layer(row, start if is_lstm else start[0]) for row, start in zip(rows, starts, strict=True)]
    last_alone = [torch.stack(parts, 1) for parts in zip(*(tree_leaves(state) for _, state in alone), strict=True)]
    torch.testing.assert_close(
        with_gradients([rnn.pad_packed_sequence(output)[0], *tree_leaves(last)]),
        with_gradients([rnn.pad_sequence([states for states, _ in alone]), *last_alone]),
    )
