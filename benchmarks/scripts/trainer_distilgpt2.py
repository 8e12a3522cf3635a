"""Trainer on a model of distilgpt2's shape, with its default 8 rows a GPU, of 512 made-up tokens."""

import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

config = GPT2Config(n_layer=6)
rows = [{"input_ids": row, "labels": row} for row in torch.randint(config.vocab_size, (2000, 512))]
arguments = TrainingArguments(tempfile.mkdtemp(), num_train_epochs=1, report_to=[])
Trainer(GPT2LMHeadModel(config), arguments, train_dataset=rows).train()
