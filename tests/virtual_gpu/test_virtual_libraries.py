"""Libraries that bring CUDA code of their own."""

import importlib.util
import sys
from pathlib import Path

import pytest
from virtual_process import on_virtual_gpus


def install_stand_in(name):
    Path(name).mkdir()
    Path(name, "__init__.py").write_text("raise AssertionError('its code must not run')")
    sys.path.insert(0, str(Path.cwd()))


@pytest.mark.parametrize("name", ["flash_attn", "bitsandbytes"])
@on_virtual_gpus()
def test_whoever_can_do_without_one_finds_it_absent(name):
    install_stand_in(name)
    assert importlib.util.find_spec(name) is None
    try:
        library = __import__(name)
    except ImportError:
        library = None
    assert library is None


@pytest.mark.parametrize(("name", "title"), [("bitsandbytes", "bitsandbytes"), ("flash_attn", "flash-attn")])
@on_virtual_gpus()
def test_whoever_needs_one_is_refused_by_its_name(name, title):
    from dpcheck import virtual_gpu

    install_stand_in(name)
    with pytest.raises(NotImplementedError, match=title):
        __import__(name)
    assert title in virtual_gpu.take_refusal()


@on_virtual_gpus()
def test_products_give_a_wider_dtype():
    import torch

    left, right = torch.randn(3, 40).half(), torch.randn(40, 2).half()
    got = torch.addmm(torch.ones(2).cuda(), left.cuda(), right.cuda(), out_dtype=torch.float32)
    torch.testing.assert_close(got.cpu(), left.float() @ right.float() + 1)
    got = torch.bmm(left[None].cuda(), right[None].cuda(), out_dtype=torch.float32)
    torch.testing.assert_close(got[0].cpu(), left.float() @ right.float())
