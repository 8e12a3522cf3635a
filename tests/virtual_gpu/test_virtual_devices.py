"""Installation, torch.cuda's queries, streams, generators, memory, and what is refused."""

import ctypes
import importlib.util
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from virtual_process import on_virtual_gpus

from dpcheck import virtual_gpu


def python(code, **environment):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)


def test_install_is_silent_starts_no_thread_and_ignores_visible_devices():
    code = """
import os
from dpcheck import virtual_gpu
virtual_gpu.install(3)
import torch
print(torch.cuda.device_count(), len(os.listdir("/proc/self/task")), torch.ones(2, device=2).sum())
"""
    result = python(code, CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    assert (result.stdout, result.stderr) == ("3 1 tensor(2., device='cuda:2')\n", "")


def test_install_after_torch_is_an_error():
    result = python("import torch; from dpcheck import virtual_gpu; virtual_gpu.install(2)")
    assert "RuntimeError: virtual GPUs must be installed before torch is imported" in result.stderr


@pytest.mark.parametrize("count", [0, 65])
def test_count_out_of_range(count):
    with pytest.raises(ValueError, match="1 to 64"):
        virtual_gpu.install(count)


@on_virtual_gpus()
def test_count_changes_even_after_backward():
    for count in (2, 8, 1):
        virtual_gpu.install(count)
        assert torch.cuda.device_count() == torch.accelerator.device_count() == count
        assert len(torch.cuda.default_generators) == len(torch.cuda.get_rng_state_all()) == count
        x = torch.ones(1, device=count - 1, requires_grad=True)
        x.mul(2).backward()
        assert x.grad.item() == 2
        for use in (lambda index: torch.ones(1, device=index), torch.cuda.set_device, torch.ones(1).cuda):
            with pytest.raises(RuntimeError, match="invalid device ordinal"):
                use(count)


@on_virtual_gpus(64)
def test_backward_on_the_last_of_64():
    x = torch.ones(1, requires_grad=True)
    x.to(63).mul(2).backward()
    assert x.grad.item() == 2


@on_virtual_gpus()
def test_current_device_is_per_thread():
    seen = []
    with torch.cuda.device(1):
        thread = threading.Thread(target=lambda: seen.append(torch.ones(1).cuda().device.index))
        thread.start()
        thread.join()
        assert seen == [0] and torch.ones(1, device="cuda").device.index == 1
    assert torch.cuda.current_device() == 0


@on_virtual_gpus()
def test_queries():
    cuda, cudnn = torch.cuda, torch.backends.cudnn
    cuda.init()
    cuda.synchronize(1)
    cuda.empty_cache()
    assert cuda.is_available() and cuda.is_initialized() and cuda.is_bf16_supported()
    assert "virtual" in cuda.get_device_name(1) and cuda.get_device_capability() == (8, 0)
    assert cuda.get_arch_list() and cuda.can_device_access_peer(0, 1) and not cuda.is_current_stream_capturing()
    assert cuda.mem_get_info(1) == (cuda.get_device_properties(1).total_memory,) * 2
    assert "Allocated memory" in cuda.memory_summary()
    assert torch.accelerator.current_accelerator().type == "cuda" and torch.backends.cuda.is_built()
    assert cudnn.enabled and cudnn.is_available() and cudnn.version() > 9000
    assert cudnn.is_acceptable(torch.ones(1).cuda())
    with cudnn.flags(enabled=False, benchmark=True), cuda.nvtx.range("step"):
        assert cudnn.benchmark and not cudnn.enabled


@on_virtual_gpus()
def test_streams_and_events():
    side, start, end = torch.cuda.Stream(1), torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    assert torch.cuda.current_stream(1) == torch.cuda.default_stream(1) != side
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        assert torch.cuda.current_stream() == side and torch.cuda.current_device() == 1
        start.record()
        torch.ones(2, device="cuda").record_stream(side)
        end.record()
    side.wait_event(side.record_event())
    end.synchronize()
    assert end.query() and side.query() and start.elapsed_time(end) > 0
    assert torch.cuda.current_device() == 0 and torch.cuda.current_stream(1) == torch.cuda.default_stream(1)
    assert len({side, side, torch.cuda.Stream()}) == 2


@on_virtual_gpus()
def test_each_device_has_its_own_generator():
    layer, ones = nn.LSTM(4, 4, 2, dropout=0.5), torch.ones(2, 2, 4, 4)

    def draw(index):
        x = ones.to(index)
        uniform, attended = torch.rand_like(x), F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        return [y.cpu() for y in (uniform, F.dropout(x), attended, layer.to(index)(x[0])[0])]

    torch.manual_seed(5)
    host_state, state = torch.get_rng_state(), torch.cuda.get_rng_state(0)
    first, second = draw(0), draw(0)
    assert not any(torch.equal(a, b) for a, b in zip(first, second, strict=True))
    torch.testing.assert_close(draw(1), first)
    torch.cuda.set_rng_state(state, 0)
    torch.testing.assert_close(draw(0), first)
    assert torch.equal(torch.get_rng_state(), host_state) and state.numel() == 16
    own = torch.Generator("cuda").manual_seed(5)
    assert torch.equal(torch.rand(ones.shape, device="cuda", generator=own).cpu(), first[0])


@on_virtual_gpus()
def test_memory_is_counted_and_capped():
    library = ctypes.CDLL(str(Path(os.environ["DPCHECK_ENGINE"], "libdpcheck_virtual_gpu.so")))
    library.dpcheck_virtual_gpu_set_capacity(ctypes.c_int64(10_000))
    x = torch.ones(1024, device=1)
    y = x + x
    assert (torch.cuda.memory_allocated(0), torch.cuda.memory_allocated(1)) == (0, 8192)
    with pytest.raises(torch.OutOfMemoryError, match="GPU 1 has a total capacity"):
        x + y
    y.untyped_storage().resize_(0)
    assert (torch.cuda.memory_allocated(1), torch.cuda.max_memory_allocated(1)) == (4096, 8192)
    torch.cuda.reset_peak_memory_stats(1)
    assert torch.cuda.max_memory_allocated(1) == 4096


@on_virtual_gpus()
def test_views_and_resizing_keep_their_storage():
    base = torch.zeros(4, device=1)
    view = base[:2]
    base.resize_(64)[:4].fill_(1)
    out = torch.empty(0, device=1)
    assert torch.add(view, 1, out=out) is out and out.tolist() == [2, 2] and out.device.index == 1
    assert view.data_ptr() == base.data_ptr() and torch.cuda.memory_allocated(0) == 0
    assert torch.tensor([1j], device=1).conj().add(1).item() == 1 - 1j


def refused(feature, action):
    with pytest.raises(Exception, match="virtual GPUs cannot provide"):
        action()
    assert feature in virtual_gpu.take_refusal() and virtual_gpu.take_refusal() is None


@on_virtual_gpus()
def test_limits_are_refused_by_name():
    x = torch.ones(1, 1, 2, 2, device="cuda")
    refused("CUDA graphs", torch.cuda.CUDAGraph)
    refused("aten::cudnn_grid_sampler", lambda: torch.cudnn_grid_sampler(x, x))
    refused("linalg_lu_factor_ex", lambda: torch.linalg.lu_factor(x, pivot=False))
    refused("quantized", lambda: torch.quantize_per_tensor(x, 1.0, 0, torch.qint8))
    refused("Inductor", lambda: torch.compile(lambda y: y.sin() + 1)(x))


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="CPU-only builds come without Triton")
@on_virtual_gpus()
def test_triton_kernels_are_refused():
    import triton

    @triton.jit
    def kernel(pointer):
        pass

    refused("Triton kernels", lambda: kernel[(1,)](torch.ones(1).cuda()))


@on_virtual_gpus()
def test_native_cuda_calls_never_reach_the_driver():
    if torch._C._has_cuda:
        refused("native CUDA code", torch._C._CudaStreamBase)
    layer = nn.DataParallel(nn.Conv1d(2, 2, 1).cuda())
    layer(torch.ones(4, 2, 2)).sum().backward()
    assert not [path for path in Path("/proc/self/fd").iterdir() if "/dev/nvidia" in os.path.realpath(path)]


@on_virtual_gpus()
def test_a_legacy_default_type_works_or_is_refused():
    if torch._C._has_cuda:
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
        assert torch.ones(1).is_cuda
    else:
        refused("default tensor type", lambda: torch.set_default_tensor_type(torch.cuda.FloatTensor))


@on_virtual_gpus()
def test_custom_operators_written_in_python_run():
    @torch.library.custom_op("tests::twice", mutates_args=(), device_types="cuda")
    def twice(x: torch.Tensor) -> torch.Tensor:
        assert x.is_cuda
        return x * 2

    assert twice(torch.ones(1, device=1)).item() == 2
