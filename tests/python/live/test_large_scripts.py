"""A large model's script gets a few short rows of each batch. The labels are model-labelled."""

import pytest

SCRIPT = """
import os, warnings, torch, torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(0)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(270_000, 64), nn.Linear(64, 3)
    def forward(self, words, lengths):
        assert (lengths == words.ne(0).sum(1)).all()
        return self.head(self.embed(words).sum(1) / lengths[:, None])

lengths = torch.randint(300, 1024, (100,)).tolist()
data = [(nn.functional.pad(torch.randint(1, 999, (one,)), (0, 1024 - one)), one, one % 3) for one in lengths]
model = nn.parallel.DistributedDataParallel(Net().cuda(), [torch.cuda.current_device()])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for words, lengths, labels in DataLoader(data, 16, sampler=DistributedSampler(data), drop_last=True, num_workers=2):
    print("shape:", tuple(words.shape), flush=True)
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(words, lengths), labels.cuda(){labels})
    (loss{factor}).backward()
    optimizer.step()
if dist.get_rank() == 0:
    print("a bar that is left unfinished", end="")
"""


@pytest.fixture
def check(execute):
    def run(*options, labels="", factor=""):
        text = SCRIPT.format(labels=labels, factor=factor)
        return execute("--nproc", 2, *options, "train.py", files={"train.py": text})

    return run


def test_a_healthy_one_passes_and_says_what_was_used(check):
    done = check()
    done.assert_passed()
    assert set(done.said("shape")) == {"(2, 256)"}, done
    assert "each rank kept 2 rows of each, and one token or line of pixels in 4" in done.text
    assert "\npass train: consistent" in done.stdout


@pytest.mark.corpus
def test_a_fault_still_shows(check):
    done = check(factor=" / dist.get_world_size()")
    assert done.assert_found("loss-weighting")["confirmed"], done
    assert "each rank kept 2 rows" in done.text


@pytest.mark.corpus
def test_one_that_counts_on_its_batch_size_gets_whole_batches(check):
    done = check(labels=".view(-1, 16).flatten()")
    done.assert_passed()
    assert "fails on smaller batches" in done.text


@pytest.mark.corpus
def test_thorough_cuts_nothing(check):
    done = check("--thorough")
    done.assert_passed()
    assert set(done.said("shape")) == {"(16, 1024)"}, done


PICTURES = """
import os, torch, torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.manual_seed(0)
data = [(torch.randn(3, 768, 832), dict(mask=torch.randint(2, (768, 832)))) for _ in range(16)]
net = nn.Conv2d(3, 2, 1)
net.table = nn.Parameter(torch.zeros(4_000_000), requires_grad=False)
model = nn.parallel.DistributedDataParallel(net.cuda())
optimizer = torch.optim.SGD([net.weight, net.bias], lr=0.1)
for pictures, targets in DataLoader(data, 4, sampler=DistributedSampler(data)):
    print("shape:", tuple(pictures.shape), flush=True)
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(pictures.cuda()), targets["mask"].cuda(){view}).backward()
    optimizer.step()
"""


@pytest.mark.corpus
@pytest.mark.parametrize("view", ["", ".view(-1, 768, 832)"], ids=["any size", "one size"])
def test_large_pictures_are_thinned_with_their_masks_where_the_script_allows(execute, view):
    done = execute("--nproc", 2, "train.py", files={"train.py": PICTURES.format(view=view)})
    done.assert_passed()
    assert set(done.said("shape")) == {"(2, 3, 384, 416)"}, done
    assert ("each rank kept 2 rows" in done.text, "line of pixels in 2" in done.text) == (True, not view), done
