"""dpcheck.check and dpcheck.assert_consistent."""

import copy
import os
import random
import threading

import numpy
import pytest
import torch
from torch import nn

import dpcheck

SMALL = {"gpus": 2, "devices": "virtual", "strategies": "dp"}


def random_states():
    return torch.get_rng_state().tolist(), random.getstate(), numpy.random.get_state()[1].tolist()


def normed():
    return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))


@pytest.fixture
def batches():
    return list(torch.randn(2, 8, 3, generator=torch.Generator().manual_seed(0)))


def test_the_caller_is_left_untouched(batches, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = normed()
    state, data = copy.deepcopy((model.state_dict(), batches))
    before = random_states(), torch.cuda.device_count(), dict(os.environ)

    result = dpcheck.check(model=model, batches=batches, **SMALL)

    assert (bool(result), result.verdict) == (False, "inconsistent")
    assert [finding.code for finding in result.findings] == ["rows-interact"]
    assert repr(result.findings[0]).startswith("<rows-interact")
    assert repr(result).startswith("FAIL Sequential: inconsistent") and "warning[rows-interact]" in repr(result)
    torch.testing.assert_close((model.state_dict(), batches), (state, data), rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in model.parameters())
    assert (random_states(), torch.cuda.device_count(), dict(os.environ)) == before
    assert list(tmp_path.iterdir()) == []


def test_local_classes_closures_and_the_callers_path_travel(batches, tmp_path, monkeypatch):
    (tmp_path / "only_on_this_path.py").write_text("def loss(output):\n    return output.square().mean()\n")
    monkeypatch.syspath_prepend(tmp_path)
    from only_on_this_path import loss

    class Local(nn.Linear):
        pass

    def step(model, batch, device):
        assert model.module.bias.tolist() == [5, 5], "the caller's weights were not used"
        return loss(model(batch))

    model = Local(3, 2)
    nn.init.constant_(model.bias, 5)
    result = dpcheck.assert_consistent(model, batches, step, gpus=[2, 3], devices="virtual")
    assert [(run.strategy, run.gpus) for run in result.runs[2:]] == [("dp", 2), ("dp", 3), ("ddp", 2), ("ddp", 3)]


def test_assert_consistent_raises_with_the_report(batches):
    with pytest.raises(AssertionError, match=r"(?s)FAIL normed.*warning\[rows-interact\].*fix: "):
        dpcheck.assert_consistent(normed, lambda: batches, **SMALL)


@pytest.mark.corpus
def test_a_finding_points_into_the_callers_file(batches):
    def step(model, batch, device):
        raise KeyError("label")

    (finding,) = dpcheck.check(normed, batches, step, **SMALL).findings
    assert (os.path.abspath(finding.file), finding.line) == (__file__, step.__code__.co_firstlineno + 1)


def test_what_cannot_travel_is_named(batches):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="`batches`"):
        dpcheck.check(normed, (batch for batch in batches))
    with pytest.raises(TypeError, match=r"`step`.*lock"):
        dpcheck.check(normed, batches, step=lambda model, batch, device: lock)


def test_a_wrong_option_is_a_value_error(batches):
    with pytest.raises(ValueError, match="`cuda`"):
        dpcheck.check(normed, batches, devices="cuda")
