"""LoRA under the Trainer: reentrant checkpointing together with find_unused_parameters breaks DDP."""

import random

import torch
from peft import LoraConfig, get_peft_model
from transformers import Qwen2Config, Qwen2ForCausalLM, Trainer, TrainingArguments, set_seed

set_seed(0)
rows = [torch.randint(3, 64, (random.randrange(4, 20),)) for _ in range(256)]


def collate(items):
    ids = torch.nn.utils.rnn.pad_sequence(items, batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": ids.masked_fill(ids == 0, -100)}


model = Qwen2ForCausalLM(
    Qwen2Config(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
)
model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": True})
model = get_peft_model(
    model, LoraConfig(r=4, lora_dropout=0.05, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
)
args = TrainingArguments(
    "out_lora",
    per_device_train_batch_size=2,
    gradient_accumulation_steps=16,
    num_train_epochs=1,
    bf16=True,
    report_to="none",
    ddp_find_unused_parameters=True,
)
Trainer(model=model, args=args, train_dataset=rows, data_collator=collate).train()
