"""Each name that a Python scenario may define. The scenarios assert what reaches them, so a pass proves it."""

import pytest
from linear_scenario import variants

SOUND = variants(
    plain="",
    model_takes_device="""
        def model(device):
            assert isinstance(device, torch.device)
            layer = nn.Linear(3, 2, device=device)
            layer.bias = nn.Parameter(torch.randn(2, device=device) + torch.rand(2).to(device))
            return layer
    """,
    model_names_cuda="""
        def model():
            return nn.Linear(3, 2, device="cuda")
    """,
    eval_mode_stays="""
        def model():
            return nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)).eval()
    """,
    tuple_is_arguments="""
        def model():
            return nn.Bilinear(3, 5, 2)
        def batches():
            yield torch.randn(4, 3), torch.randn(4, 5)
    """,
    dict_is_keywords="""
        def model():
            return nn.Bilinear(3, 5, 2)
        def batches():
            yield {"input2": torch.randn(4, 5), "input1": torch.randn(4, 3)}
    """,
    containers_keep_their_type="""
        import collections, dataclasses
        Pair = collections.namedtuple("Pair", "rows names")
        @dataclasses.dataclass
        class Batch:
            pair: Pair
            scale: float
        def batches():
            yield Batch(Pair(torch.randn(4, 3), list("abcd")), 0.5)
        def step(model, batch, device):
            assert (type(batch), type(batch.pair), batch.scale) == (Batch, Pair, 0.5)
            assert batch.pair.rows.device.type == "cpu" and len(batch.pair.names) == len(batch.pair.rows)
            return model(batch.pair.rows).square().mean()
    """,
    data_loader="""
        def pad(rows):
            return nn.utils.rnn.pad_sequence(rows, batch_first=True), max(map(len, rows))
        def batches():
            rows = [torch.randn(length, 3) for length in range(1, 9)]
            return torch.utils.data.DataLoader(rows, batch_size=4, shuffle=True, collate_fn=pad)
        def step(model, batch, device):
            assert batch[0][:, -1].any(), "this rank's rows were not collated afresh"
            return (model(batch[0]) * batch[0][..., :2].to(device)).sum((1, 2)).mean()
    """,
    collate="""
        def batches():
            yield [torch.randn(3) for _ in range(4)]
        def collate(rows):
            return torch.stack(rows), len(rows)
        def step(model, batch, device):
            assert len(batch[0]) == batch[1]
            return model(batch[0]).square().mean()
    """,
    own_backward="""
        def step(model, batch, device):
            loss = model(batch).square().mean()
            loss.backward()
            return loss.detach()
    """,
    module_and_no_sync="""
        import contextlib
        def step(model, batch, device):
            assert type(model.module) is nn.Linear and model.module.weight.device == device
            with model.no_sync() if not isinstance(model, nn.DataParallel) else contextlib.nullcontext():
                model(batch).square().mean().backward()
            model(batch).tanh().mean().backward()
    """,
    group_of_one="""
        strategies = ["ddp"]
        def step(model, batch, device):
            rows = torch.tensor(len(batch), device=device)
            torch.distributed.all_reduce(rows)
            assert rows == 4
            return model(batch).square().mean()
    """,
    evaluates="""
        def step(model, batch, device):
            with torch.no_grad():
                model(batch)
    """,
    carried="""
        hard_splits = False
        def batches():
            return [(torch.randn(4, 3), index) for index in range(3)]
        def step(model, batch, device, carried):
            assert carried.get("seen", []) == list(range(batch[1]))
            carried.setdefault("seen", []).append(batch[1])
            return model(batch[0]).square().mean()
    """,
    wrap="""
        strategies = "dp"
        class Own(nn.DataParallel):
            pass
        def wrap(model, strategy, devices):
            assert (strategy, devices) in [("dp", [0]), ("dp", [0, 1])]
            return Own(model, devices)
        def step(model, batch, device):
            assert type(model) is Own
            return model(batch).square().mean()
    """,
    names_cuda="""
        def step(model, batch, device):
            return model(batch.cuda()).square().mean()
    """,
    shard="""
        strategies = "ddp"
        def batches():
            yield torch.randn(4, 3), torch.arange(4)
        def shard(batch, rank, world):
            return tuple(part[rank::world] for part in batch)
        def step(model, batch, device):
            assert batch[1].tolist() in ([0, 1, 2, 3], [0, 2], [1, 3])
            return model(batch[0]).square().mean()
    """,
    batch_dim="""
        batch_dim = 1
        def model():
            return nn.GRU(3, 2)
        def batches():
            yield torch.randn(5, 4, 3)
    """,
    left_over_rows="""
        def batches():
            yield torch.randn(5, 3)
    """,
    steps="""
        steps = 3
        hard_splits = False
        def batches():
            while True:
                yield torch.randn(4, 3)
    """,
    largest_batch="""
        steps = 2
        def batches():
            return [torch.randn(8 if index == 20 else 4, 3) for index in range(30)]
    """,
    no_float64="""
        class model(nn.Linear):
            def __init__(self):
                super().__init__(3, 2)
            def forward(self, rows):
                if self.weight.dtype == torch.float64:
                    raise RuntimeError("not implemented for Double")
                return super().forward(rows)
    """,
    draws="""
        import random, numpy
        class model(nn.Linear):
            def __init__(self):
                super().__init__(3, 2)
            def forward(self, rows):
                rows = nn.functional.dropout(rows + torch.randn_like(rows), 0.3, self.training)
                noise = torch.from_numpy(numpy.random.rand(len(rows), 1)).to(rows)
                return super().forward(rows * random.uniform(1, 2) + noise)
    """,
    seeded="""
        import random, numpy
        def model():
            return nn.Sequential(nn.Linear(3, 2), nn.LeakyReLU(random.random() * numpy.random.rand()))
        def batches():
            yield torch.randn(4, 3) * random.random() + numpy.random.rand()
    """,
)


@pytest.fixture(scope="module")
def report(check_files):
    return check_files(SOUND)


@pytest.mark.parametrize("name", [file.removesuffix(".py") for file in SOUND])
def test_it_passes_with_nothing_skipped(report, name):
    assert report[name]["passed"], report[name]["text"]
    assert set(report.statuses(name).values()) == {"ok"}, report[name]["text"]
    assert report[name]["coverage"]["gradients"] > 0 or name == "evaluates"


@pytest.mark.parametrize(("name", "spread"), [("plain", ["dp", "ddp"]), ("wrap", ["dp"]), ("shard", ["ddp"])])
def test_strategies(report, name, spread):
    assert list(report.statuses(name)) == ["single", *spread]


def test_evaluation_compares_outputs_alone(report):
    coverage = report["evaluates"]["coverage"]
    assert (coverage["outputs"], coverage["gradients"]) == (1, 0)


def test_steps_end_an_endless_loader(report):
    assert report["steps"]["coverage"]["batches"] == 3


def test_the_largest_batch_is_checked_too(report):
    coverage = report["largest_batch"]["coverage"]
    assert (coverage["batches"], coverage["batches_scanned"]) == (3, 30)


def test_hard_splits_can_be_turned_off(report):
    assert report["plain"]["coverage"]["hard_splits"] > report["steps"]["coverage"]["hard_splits"] == 0


@pytest.mark.parametrize("name", ["batch_dim", "left_over_rows"])
def test_ranks_get_equal_shares(report, name):
    assert report[name]["runs"][-1]["shard_rows"] == [2, 2]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("wrap", "one virtual GPU"),
        ("names_cuda", "one virtual GPU"),
        ("left_over_rows", "left over"),
        ("no_float64", "float64 cannot run"),
        ("draws", "independent of the split"),
    ],
)
def test_the_report_says_what_dpcheck_changed(report, name, words):
    assert any(words in note for note in report[name]["notes"]), report[name]["text"]
    assert report["plain"]["notes"] == []


def test_a_real_gpu_passes_too(real_gpu, run_dpcheck, write_files):
    selection = "plain or model_takes_device or model_names_cuda or draws or data_loader"
    report = run_dpcheck("run", write_files(SOUND), "-k", selection, "--devices", "shared", "--gpus", 2)
    assert report.status == 0, report
    assert report["plain"]["runs"][-1]["transport"] == "nccl"
