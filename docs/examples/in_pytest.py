"""From a test: `pytest in_pytest.py`."""

import torch

import dpcheck


def test_same_on_several_gpus():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    dpcheck.assert_consistent(layer, [torch.randn(8, 5, 16)], gpus=2)
