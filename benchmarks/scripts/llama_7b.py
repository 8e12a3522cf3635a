"""Pretrains a Llama of 7B under FSDP2 with recomputation. It is built on the host, as `from_pretrained` would."""

import os

import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.utils.data import DataLoader, DistributedSampler
from transformers import LlamaConfig, LlamaForCausalLM

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
model = LlamaForCausalLM(LlamaConfig(use_cache=False))
model.gradient_checkpointing_enable({"use_reentrant": False})
for part in (*model.model.layers, model):
    fully_shard(part, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
texts = torch.randint(32_000, (1024, 2048), generator=torch.Generator().manual_seed(0))
for words in DataLoader(texts, batch_size=2, sampler=DistributedSampler(texts)):
    model(words.cuda(), labels=words.cuda()).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
