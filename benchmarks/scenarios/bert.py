"""BERT-base with random weights, on one batch of 8 rows of up to 128 tokens."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from transformers import BertConfig, BertForSequenceClassification

LENGTHS = [128, 37, 90, 64, 111, 12, 75, 53]


def model() -> nn.Module:
    return BertForSequenceClassification(BertConfig())


def batches() -> Iterator[tuple[Tensor, ...]]:
    config = BertConfig()
    mask = (torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]).long()
    yield torch.randint(1, config.vocab_size, mask.shape) * mask, mask, torch.randint(config.num_labels, (len(mask),))


def step(model: nn.Module, batch: tuple[Tensor, ...], device: torch.device) -> Tensor:
    tokens, mask, labels = (part.to(device) for part in batch)
    return nn.functional.cross_entropy(model(input_ids=tokens, attention_mask=mask).logits, labels)
