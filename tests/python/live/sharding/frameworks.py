"""frameworks.py NAME VERSION: a healthy model under a framework's own settings for FSDP."""

import os
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader

NAME, VERSION = sys.argv[1], int(sys.argv[2])
torch.manual_seed(0)
ROWS = [{"input_ids": words, "labels": words} for words in torch.randint(3, 40, (32, 6))]


def language_model():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=40, use_cache=False, **sizes))


def trainer():
    from transformers import Trainer, TrainingArguments

    sharding = {"fsdp": "full_shard auto_wrap", "fsdp_config": {"version": VERSION}}
    arguments = TrainingArguments("out", per_device_train_batch_size=4, num_train_epochs=1, bf16=True, **sharding)
    Trainer(language_model(), arguments, train_dataset=ROWS).train()


def accelerate():
    from accelerate import Accelerator, FullyShardedDataParallelPlugin

    # Otherwise FSDP1 replaces the parameters that the optimiser was given.
    settings = {"use_orig_params": True} if VERSION == 1 else {}
    plugin = FullyShardedDataParallelPlugin(fsdp_version=VERSION, auto_wrap_policy="transformer_based_wrap", **settings)
    accelerator, model = Accelerator(fsdp_plugin=plugin), language_model()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    model, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(ROWS, 4, shuffle=True))
    for batch in loader:
        accelerator.backward(model(**batch).loss)
        accelerator.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()


def lightning():
    import lightning as L

    class Task(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Embedding(40, 8), nn.Tanh(), nn.Linear(8, 40))

        def training_step(self, batch):
            return nn.functional.cross_entropy(self.net(batch["input_ids"]).mT, batch["labels"])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 1e-2)

    fitter = L.Trainer(strategy="fsdp", devices=int(os.environ["WORLD_SIZE"]), max_epochs=1, logger=False)
    fitter.fit(Task(), DataLoader(ROWS, 4, shuffle=True))


globals()[NAME]()
