"""Trainer with DeepSpeed. The first argument holds its configuration, as JSON."""

import json
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

automatic = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping")
config = {**dict.fromkeys(automatic, "auto"), **json.loads(sys.argv[1])}
settings = TrainingArguments(
    "runs", per_device_train_batch_size=2, gradient_accumulation_steps=2, save_steps=5, deepspeed=config, report_to=[]
)
torch.manual_seed(0)
sizes = LlamaConfig(vocab_size=50, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(1, 50, (32, 8))]
trainer = Trainer(LlamaForCausalLM(sizes), settings, train_dataset=rows)
trainer.train(resume_from_checkpoint=sys.argv[2] if sys.argv[2:] else None)
