"""What the rules propose. `# here` marks the finding's line, and `# related` its further places."""

import subprocess
import textwrap

import pytest

from dpcheck._edits.fault import Fault
from dpcheck._edits.propose import patches_for, unified_diff

HEAD = "import torch\nfrom torch import nn\n"
# A finding, a source, and the lines that one of its patches must have.
CASES = {
    "total_length": (
        "shard-padded-length",
        """
        from torch.nn.utils import rnn as R
        class M(nn.Module):
            def forward(self, ids, n):
                packed = R.pack_padded_sequence(self.e(ids), n, batch_first=True)
                out, _ = R.pad_packed_sequence(  # here
                    self.rnn(packed)[0],
                    batch_first=True,
                )
                return out
        """,
        ["            batch_first=True,\n            total_length=ids.size(1),\n        )"],
    ),
    "lengths": (
        "lengths-on-gpu",
        """
        def run(x, mask):
            return nn.utils.rnn.pack_padded_sequence(x, lengths=mask.sum(1) - 1)  # here
        """,
        ["lengths=(mask.sum(1) - 1).cpu())"],
    ),
    "state": (
        "tensor-on-other-gpu",
        """
        class M(nn.Module):
            def forward(self, frames):
                h = torch.zeros(1, frames.size(0), 8).cuda(0)
                return self.rnn(frames, h)  # here
        """,
        ["8).to(frames.device)"],
    ),
    "buffer": (
        "tensor-left-on-cpu",
        """
        class M(nn.Module):
            def __init__(self):
                self.places = torch.arange(9)  # kept
            def forward(self, x):
                return x + self.places  # here
        """,
        ['self.register_buffer("places", torch.arange(9), persistent=False)  # kept'],
    ),
    "batch size": (
        "fixed-batch-size",
        """
        BATCH = 8
        class M(nn.Module):
            def forward(self, x):
                return self.head(self.body(x).view(BATCH, -1))  # here
        """,
        ["view(x.size(0), -1)"],
    ),
    "squeeze": (
        "small-shard",
        """
        class M(nn.Module):
            def forward(self, x):
                return torch.squeeze(self.head(x))  # here
        """,
        ["torch.squeeze(self.head(x), -1)"],
    ),
    "batch norm": (
        "rows-interact",
        """
        from torch.nn.parallel import DistributedDataParallel as DDP
        net = nn.Sequential(nn.BatchNorm1d(3)).cuda()
        net = DDP(net)
        net(x)  # here
        """,
        ["nn.SyncBatchNorm.convert_sync_batchnorm(net)"],
    ),
    "set_epoch": (
        "data-coverage",
        """
        from torch.utils import data
        rows = data.DataLoader(ds, sampler=data.DistributedSampler(ds))
        for turn in range(3):
            for batch in rows:  # here
                pass
        """,
        ["    rows.sampler.set_epoch(turn)\n    for batch"],
    ),
    "sampler": (
        "duplicate-data",
        """
        from torch.utils.data import DataLoader
        rows = DataLoader(ds, batch_size=4, shuffle=True)  # related
        for turn in range(3):
            for batch in rows:  # here
                pass
        """,
        ["sampler=DistributedSampler(ds", "from torch.utils.data import DataLoader, DistributedSampler\n"],
    ),
    "seed": (
        "same-randomness",
        """
        import torch.distributed as td
        td.init_process_group("nccl")
        torch.manual_seed(7)  # related
        model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
        model(torch.randn(2, 2))  # here
        """,
        ["td.get_rank()"],
    ),
    "map_location": (
        "tensor-on-other-gpu",
        "state = torch.load(path)  # here\n",
        ['torch.load(path, map_location="cpu")'],
    ),
    "set_device": (
        "tensor-on-other-gpu",
        """
        torch.distributed.init_process_group("nccl")
        x = torch.ones(1).cuda()  # here
        """,
        ["torch.cuda.set_device(", "import os"],
    ),
    "saving": (
        "file-race",
        """
        from torch.distributed import init_process_group
        init_process_group("nccl")
        def keep(model):
            torch.save(model.state_dict(), "a.pt")  # here
        """,
        [
            "import torch.distributed as dist",
            "    if dist.get_rank() == 0:\n        torch.save(",
            "\n    dist.barrier()",
        ],
    ),
    "state_dict": (
        "checkpoint-mismatch",
        """
        wrapped = nn.parallel.DistributedDataParallel(net)
        torch.save(wrapped.state_dict(), "a.pt")  # related
        net.load_state_dict(torch.load("a.pt"))  # here
        """,
        ["wrapped.module.state_dict()"],
    ),
    "unused": (
        "unused-parameter",
        "net = nn.parallel.DistributedDataParallel(net, [0])  # here\n",
        ["(net, [0], find_unused_parameters=True)"],
    ),
    "buffers": (
        "buffer-broadcast",
        "net = nn.parallel.DistributedDataParallel(net)  # here\n",
        ["(net, broadcast_buffers=False)"],
    ),
    "reentrant": (
        "unused-parameter",
        "y = torch.utils.checkpoint.checkpoint(block, x)  # here\n",
        ["(block, x, use_reentrant=False)"],
    ),
    "gather": (
        "collective-without-gradient",
        """
        def whole(z):
            parts = [torch.zeros_like(z) for _ in range(2)]
            torch.distributed.all_gather(parts, z)  # here
            return torch.cat(parts)
        """,
        ["from torch.distributed.nn.functional import all_gather", "def whole(z):\n    parts = all_gather(z)"],
    ),
    "sync_dist": (
        "metric-mismatch",
        """
        class Task:
            def validation_step(self, batch):
                self.log_dict({"a": 1})  # here
        """,
        ['self.log_dict({"a": 1}, sync_dist=True)'],
    ),
    "metric": (
        "metric-mismatch",
        """
        def evaluate(right, seen):
            print(right / seen)  # here
        """,
        ["dist.all_reduce("],
    ),
    "token count": (
        "loss-weighting",
        """
        def loss_of(scores, tags):
            return nn.functional.cross_entropy(scores, tags, ignore_index=0)  # here
        """,
        ["(tags != 0).sum()", "dist.all_reduce(", 'reduction="sum"'],
    ),
}


def proposals(path, code):
    lines = path.read_bytes().splitlines()
    marked = [[str(path), n] for mark in (b"# here", b"# related") for n, line in enumerate(lines, 1) if mark in line]
    finding = {"code": code, "subject": "", "has_ranks": True, "is_script": True, "script": str(path), "places": marked}
    return [changed[str(path)] for _, changed in patches_for(Fault(finding, {}))]


def source_of(name):
    return HEAD + textwrap.dedent(CASES[name][1]).lstrip()


@pytest.mark.parametrize("name", CASES)
def test_a_mechanical_fix_is_proposed(name, tmp_path):
    (tmp_path / "train.py").write_text(source_of(name))
    offered = [one.decode() for one in proposals(tmp_path / "train.py", CASES[name][0])]
    assert any(all(part in one for part in CASES[name][2]) for one in offered), "\n---\n".join(offered)


SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "Latin-1": lambda text: ("# coding: latin-1\n" + text.replace("a.pt", "é.pt")).encode("latin-1"),
    "wide letters": lambda text: text.replace("model", "模型").encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_stays_as_it_was_saved_and_git_applies_its_diff(how, tmp_path, monkeypatch):
    clean, saved = tmp_path / "clean.py", tmp_path / "my train.py"
    clean.write_text(source_of("saving"))
    saved.write_bytes(SAVED[how](source_of("saving")))
    patched = proposals(saved, "file-race")[0]
    assert patched == SAVED[how](proposals(clean, "file-race")[0].decode())
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "apply", "-"], input=unified_diff(str(saved), patched), check=True)
    assert saved.read_bytes() == patched


def test_a_last_line_without_an_ending(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (script := tmp_path / "train.py").write_text(source_of("saving").rstrip())
    patched = proposals(script, "file-race")[0]
    subprocess.run(["git", "apply", "-"], input=unified_diff(str(script), patched), check=True)
    assert script.read_text().endswith("# here\n    dist.barrier()\n")


def test_an_installed_library_is_not_patched(tmp_path):
    (tmp_path / "site-packages").mkdir()
    (library := tmp_path / "site-packages/saving.py").write_text(source_of("saving"))
    assert proposals(library, "file-race") == []


def test_a_name_that_the_file_uses_is_not_taken(tmp_path):
    (script := tmp_path / "train.py").write_text(source_of("saving") + "dist = 3\n")
    assert b"if torch.distributed.get_rank() == 0:" in proposals(script, "file-race")[0]
