"""A tagger on DeepSpeed's own engine. The first argument holds changes to its configuration, as JSON."""

import json
import os
import sys

import deepspeed
import torch
import torch.distributed as dist
from torch import nn

words = [word for word in sys.argv[1:] if not word.startswith("--local_rank")]
config = {
    "train_batch_size": 16,
    "train_micro_batch_size_per_gpu": 4,
    "gradient_clipping": 1.0,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01}},
    "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 4, "warmup_max_lr": 0.01}},
    **json.loads(words[0]),
}


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix, self.head = nn.Embedding(20, 8), nn.Linear(8, 8), nn.Linear(8, 3)

    def forward(self, tokens):
        return self.head(self.mix(self.embed(tokens)).tanh().mean(1))


deepspeed.init_distributed()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(0)
tokens = torch.randint(20, (96, 5))
rows = torch.utils.data.TensorDataset(tokens, tokens[:, 0] % 3)
model = Tagger()
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
sampler = torch.utils.data.DistributedSampler(rows)
loader = torch.utils.data.DataLoader(rows, engine.train_micro_batch_size_per_gpu(), sampler=sampler)
first = 0
if os.path.exists("saved/latest"):
    first = engine.load_checkpoint("saved")[1]["epoch"] + 1
for epoch in range(first, 3):
    sampler.set_epoch(epoch)
    for inputs, labels in loader:
        loss = nn.functional.cross_entropy(engine(inputs.cuda()).float(), labels.cuda())
        engine.backward(loss)
        engine.step()
    engine.save_checkpoint("saved", client_state={"epoch": epoch})
dist.destroy_process_group()
