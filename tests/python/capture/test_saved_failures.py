"""A call that raises inside the wrapper is diagnosed, and its bundle and saved scenario follow the script's code."""

import contextlib
import runpy
import zipfile

import pytest
import torch

CODE = "shard-padded-length"
UNPACKING = "self.rnn(packed)[0], batch_first=True"


@pytest.fixture(scope="module")
def failed(execute):
    return execute("--save-scenario", "saved.py", "python", "tagger.py")


@contextlib.contextmanager
def fixed(script):
    original = script.read_text()
    script.write_text(original.replace(UNPACKING, f"{UNPACKING}, total_length=tokens.size(1)"))
    try:
        yield
    finally:
        script.write_text(original)


def test_a_raise_inside_the_wrapper_is_named_and_located(failed):
    finding = failed.assert_found(CODE)
    file, line = failed.blamed(finding)
    assert (file, UNPACKING in line, finding["confirmed"]) == ("tagger.py", True, True), failed


def test_the_bundle_holds_no_pickle(failed):
    files = [path for path in (failed.folder / failed.assert_found(CODE)["bundle"]).rglob("*") if path.is_file()]
    assert "bundle.json" in [path.name for path in files]
    for path in files:
        if path.suffix == ".safetensors":
            assert path.read_bytes()[8:9] == b"{" and not zipfile.is_zipfile(path), path
        else:
            assert "\0" not in path.read_text(encoding="utf-8"), path  # a pickle does not decode


def test_the_bundle_fails_until_the_script_is_fixed(failed, run_dpcheck):
    bundle = failed.assert_found(CODE)["bundle"]
    before = run_dpcheck("replay", bundle, cwd=failed.folder)
    assert (before.status, CODE in before.stdout) == (1, True), before
    with fixed(failed.folder / "tagger.py"):
        after = run_dpcheck("replay", bundle, cwd=failed.folder)
    assert after.status == 0, after


def test_the_saved_scenario_fails_until_the_script_is_fixed(failed, run_dpcheck):
    line = ["run", "saved.py", "--devices", "virtual", "--gpus", 2]
    before = run_dpcheck(*line, cwd=failed.folder)
    assert (before.status, before.codes("saved")[:1]) == (1, [CODE]), before
    with fixed(failed.folder / "tagger.py"):
        after = run_dpcheck(*line, cwd=failed.folder)
    assert after.status == 0, after


def test_the_saved_scenario_is_plain(failed):
    text = (failed.folder / "saved.py").read_text()
    assert "from tagger import Tagger" in text and "Tagger(words=30, tags=5)" in text and "import dpcheck" not in text
    assert torch.load(failed.folder / "saved.tensors.pt", weights_only=True)["lengths"].tolist()[:3] == [9, 8, 8]


@pytest.mark.corpus
def test_a_script_without_a_guard_is_not_run_and_its_entry_is_called(execute, run_dpcheck):
    done = execute("--save-scenario", "tests/saved.py", "python", "unwrapped.py", "losses")
    code = done.findings[0]["code"]
    line = ["run", done.folder / "tests/saved.py", "--devices", "virtual", "--gpus", 2]
    before = run_dpcheck(*line)
    assert (before.status, before.codes("saved")[:1]) == (1, [code]), before
    script = done.folder / "unwrapped.py"
    script.write_text(script.read_text().replace(UNPACKING, f"{UNPACKING}, total_length=frames.size(1)"))
    after = run_dpcheck(*line)
    assert after.status == 0, after


MODELS = b'''
import argparse, collections, dataclasses, sys
import numpy as np, torch
from torch import nn

args = argparse.Namespace(scale=float(sys.argv[1]), note="""it's\\n"a" {note}""")
SHIFT = 1
Inputs = collections.namedtuple("Inputs", "frames")

@dataclasses.dataclass
class Sizes:
    width: int
    words: dict

class Holder:
    def __init__(self, table):
        self.table = table

class Steps(nn.DataParallel):
    def __init__(self, module, label, device_ids):
        super().__init__(module, device_ids, dim=1)
        self.label = label

class Rich(nn.Module):
    def __init__(self, sizes, first, second, holder, limit):
        super().__init__()
        self.first, self.second, self.out = first, second, nn.Linear(sizes.width, len(holder.table)).cuda()

    def forward(self, inputs, mask=None):
        return self.out(self.second(self.first(inputs.frames))) * args.scale + SHIFT

class Mean(nn.Linear):
    def forward(self, features):
        return super().forward(features).square().mean()

class Changed(nn.Linear):
    pass

class Lazy(nn.Linear):
    def __init__(self, sizes):
        super().__init__(*sizes)

def local():
    class Local(nn.Linear):
        pass
    return Local(4, 2)

shared = nn.Linear(4, 4)
sizes = Sizes(4, {f"word {index}": index for index in range(99)})
rich = Rich(sizes, shared, nn.Sequential(nn.Tanh(), shared), Holder(np.arange(3)), limit=float("inf"))
changed = Changed(4, 2)
changed.extra = nn.Parameter(torch.ones(3))
others = changed, Lazy(size for size in (4, 2)), local(), nn.Linear(4, 2), Mean(4, 2)
Steps(rich.cuda(), "mine", device_ids=[0, 1])(Inputs(torch.randn(5, 8, 4).cuda())).mean().backward()
for other in others:
    nn.DataParallel(other.cuda())(torch.randn(8, 4).cuda()).mean().backward()
'''


@pytest.fixture(scope="module")
def several(execute):
    files = {"models.py": MODELS, "saved_Linear.py": b"mine"}
    return execute("--save-scenario", "saved.py", "--steps", 2, "python", "models.py", 2.5, files=files)


def test_values_globals_and_a_wrapper_are_saved_and_raise_no_finding(several, run_dpcheck):
    assert (several.folder / "saved_Rich.py").exists(), several
    names = runpy.run_path(several.folder / "saved_Rich.py")
    assert vars(names["script"].args) == {"scale": 2.5, "note": 'it\'s\n"a" {note}'}
    assert (names["batch_dim"], "accept" in names) == (1, False)
    assert "script.Steps(model, 'mine', device_ids=devices)" in (several.folder / "saved_Rich.py").read_text()
    files = ["saved_Rich.py", "saved_Mean.py"]
    report = run_dpcheck("run", *files, "--devices", "virtual", "--gpus", 2, cwd=several.folder)
    assert (report.status, len(report.scenarios)) == (0, 2), report


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ("Changed", "the script changes the model after building it: the parameter 'extra' is absent when built"),
        ("Lazy", "'sizes' is a generator, which cannot be written as Python"),
        ("Local", "Local is defined inside a function"),
        ("Linear", "saved_Linear.py exists already"),
    ],
)
def test_what_cannot_be_saved_gives_its_reason_and_leaves_nothing(several, model, reason):
    (warning,) = (one for one in several.results[0]["warnings"] if one.endswith(f" ({model})"))
    assert warning.startswith("no scenario was saved: ")
    assert reason in warning and "\n" not in warning
    left = {path.name: path.read_bytes() for path in several.folder.glob(f"saved_{model}.*")}
    assert left == ({"saved_Linear.py": b"mine"} if model == "Linear" else {})
