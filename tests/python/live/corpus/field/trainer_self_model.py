"""compute_loss calls self.model, which is not the wrapped model, so the ranks never average."""

import random

import torch
from datasets import Dataset
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments, set_seed

set_seed(0)


def rows(n):
    return Dataset.from_list(
        [{"input_ids": [random.randrange(3, 64) for _ in range(random.randrange(4, 20))]} for _ in range(n)]
    )


def collate(items):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(i["input_ids"]) for i in items], batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids != 0).long(), "labels": ids.masked_fill(ids == 0, -100)}


class Custom(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return super().compute_loss(self.model, inputs, return_outputs, num_items_in_batch)


config = LlamaConfig(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    pad_token_id=0,
)
args = TrainingArguments(
    output_dir="out_hf",
    per_device_train_batch_size=4,
    gradient_accumulation_steps=2,
    num_train_epochs=3,
    learning_rate=1e-3,
    warmup_steps=1,
    logging_steps=1,
    eval_strategy="epoch",
    save_strategy="epoch",
    save_total_limit=1,
    load_best_model_at_end=True,
    bf16=True,
    report_to="none",
    ddp_find_unused_parameters=False,
)
trainer = Custom(
    model=LlamaForCausalLM(config), args=args, train_dataset=rows(48), eval_dataset=rows(10), data_collator=collate
)
trainer.train()
trainer.save_model()
