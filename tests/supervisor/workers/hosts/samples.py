"""Small scenarios."""

HEALTHY = "model: {kind: tagger, cell: rnn, layers: 1, hidden: 8}\ndata: {batches: 2}\n"
FAULTY = "model: {kind: tagger, cell: rnn, layers: 1, hidden: 8, total_length: false}\ndata: {batches: 2}\n"
LINEAR = """\
import torch
strategies = "ddp"
hard_splits = False
def model():
    return torch.nn.Linear(3, 2)
def batches():
    return [torch.randn(4, 3)]
"""
SCRIPT = """\
import os, socket, torch, torch.distributed as dist
rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
os.write(1, f"rank {rank} is on {socket.gethostname()}\\n".encode())
open("kept.txt", "a").write("changed")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 2).cuda())
optimizer = torch.optim.SGD(model.parameters(), 0.1)
data = torch.randn(32, 3, generator=torch.Generator().manual_seed(0))
for batch in torch.utils.data.DataLoader(data, 4, sampler=torch.utils.data.DistributedSampler(data)):
    optimizer.zero_grad()
    model(batch.cuda()).square().mean().backward()
    optimizer.step()
"""
BUILT_IN = {"healthy.yaml": HEALTHY, "faulty.yaml": FAULTY}
MIXED = {**BUILT_IN, "linear.py": LINEAR}
