"""error_statistics on each of its three routes, held against NumPy in float64."""

import itertools
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from dpcheck._worker import load_extension

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
OTHERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool, torch.float8_e5m2]
FLOAT_PAIRS = list(itertools.product(FLOATS, FLOATS))
BEYOND_RANGE = [math.nan, math.inf, -math.inf, 1e30, -1e30, 3e38, -1e300]
error_statistics = load_extension().error_statistics


def expected(reference, candidate):
    wanted, got = (tensor.cpu().double().numpy().ravel() for tensor in (reference, candidate))

    def kinds(values):
        return np.select([np.isnan(values), values >= 1e30, values <= -1e30], [1, 2, 3], 0)

    kept = (kinds(wanted) == 0) & (kinds(got) == 0)
    sizes, errors = np.abs(wanted[kept]), np.abs(got[kept] - wanted[kept])
    return {
        "norm_l2": pytest.approx(math.sqrt(np.sum(sizes**2)), rel=1e-12, abs=0),
        "norm_max": sizes.max(initial=0),
        "error_l2": pytest.approx(math.sqrt(np.sum(errors**2)), rel=1e-12, abs=0),
        "error_max": errors.max(initial=0),
        "reference_nans": np.isnan(wanted).sum(),
        "unmatched": (kinds(wanted) != kinds(got)).sum(),
    }


def with_operators(reference, candidate):
    """The statistics, and whether LibTorch's operators computed them."""
    with torch.autograd.profiler.profile() as profile:
        found = error_statistics(reference, candidate)
    return found, any(event.name == "aten::isnan" for event in profile.function_events)


def by_cpu_loop(reference, candidate):
    found, operators_ran = with_operators(reference, candidate)
    assert not operators_ran
    return found


def by_operators(reference, candidate):
    # A view that is negated on reading is left to the operators. This one has the reference's values and strides.
    negated = torch.empty_strided(reference.shape, reference.stride(), dtype=reference.dtype)
    memory = [negated.untyped_storage().nbytes() // reference.element_size()], [1]
    negated.as_strided(*memory).copy_(-reference.as_strided(*memory))
    found, operators_ran = with_operators(torch._neg_view(negated), candidate)
    assert operators_ran or reference.numel() == 0
    return found


def by_kernel(reference, candidate):
    # Operators cannot do without memory for their results.
    before = torch.cuda.memory_stats().get("allocation.all.allocated")
    found = error_statistics(reference, candidate)
    assert torch.cuda.memory_stats().get("allocation.all.allocated") == before, "the kernel did not run"
    return found


@pytest.fixture
def kernel(real_gpu, engine):
    if not Path(engine, "libdpcheck_kernel.so").exists():
        pytest.skip("needs the kernel, which this build lacks: no nvcc, or it failed")
    return by_kernel


@pytest.fixture(params=["cpu loop", "operators", "kernel"])
def route(request):
    """A device, and a function that fails unless that route gave the statistics."""
    if request.param == "kernel":
        return "cuda", request.getfixturevalue("kernel")
    return "cpu", by_cpu_loop if request.param == "cpu loop" else by_operators


def noisy_pair(count, dtypes, device, spoiled=0):
    generator = np.random.default_rng(count)
    values = generator.normal(size=count) * 9
    pair = [values, values + generator.normal(size=count) * 1e-3]
    shared = generator.integers(count, size=spoiled) if spoiled else []
    for side in pair:
        side[shared] = generator.choice(BEYOND_RANGE, len(shared))
        side[generator.integers(max(count, 1), size=spoiled)] = generator.choice(BEYOND_RANGE, spoiled)
    return [torch.from_numpy(side).to(dtype).to(device) for side, dtype in zip(pair, dtypes, strict=True)]


@pytest.mark.parametrize("count", [0, 1, 3, 17, 255, 257, 4097, 65537, 200_003])
def test_every_size_and_pair_of_floating_dtypes(route, count):
    device, statistics = route
    for dtypes, spoiled in itertools.product(FLOAT_PAIRS, {0, count // 300}):
        pair = noisy_pair(count, dtypes, device, spoiled)
        assert statistics(*pair) == expected(*pair), (dtypes, spoiled)


def test_a_tensor_of_several_pieces(route):
    device, statistics = route
    pair = [side.view(1, 2, -1) for side in noisy_pair(4_400_006, (torch.float64, torch.float16), device, 500)]
    assert statistics(*pair) == expected(*pair)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_pair_of_values_at_the_edges(route, dtype):
    device, statistics = route
    edges = [*BEYOND_RANGE, math.nextafter(1e30, 0), -9.9e29, 3e29, 65504, 6e-8, 1e-40, -0.0, 1]
    for wanted, got in itertools.product(edges, edges):
        reference = torch.tensor([2, wanted], dtype=torch.float64, device=device)
        candidate = torch.tensor([2.5, got], dtype=torch.float64).to(dtype).to(device)
        assert statistics(reference, candidate) == expected(reference, candidate), (wanted, got)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_every_value_of_sixteen_bits_is_read_exactly(route, dtype):
    device, statistics = route
    candidate = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype).to(device)
    found = statistics(candidate.double(), candidate)
    assert (found["error_max"], found["unmatched"]) == (0, 0)
    assert found == expected(candidate, candidate)


LAYOUTS = {
    "both unaligned": lambda a, b: (a[1:], b[1:]),
    "one unaligned": lambda a, b: (a[:-3], b[3:]),
    "steps": lambda a, b: (a[::2], b[1::2]),
    "short rows": lambda a, b: (a.view(-1, 5)[:, :3], b.view(-1, 5)[:, 2:]),
    "both transposed": lambda a, b: (a.view(300, -1).t(), b.view(300, -1).t()),
    "one permuted": lambda a, b: (a.view(30, 50, 100).permute(2, 0, 1), b.view(100, 30, 50)),
    "expanded": lambda a, b: (a[:500].expand(300, 500), b.view(300, 500)),
    "small and strided": lambda a, b: (a[:35].view(5, 7).t(), b[:35].view(7, 5)),
    "no dimension": lambda a, b: (a[7], b[7]),
    "no rows": lambda a, b: (a.view(-1, 5)[:0], b.view(-1, 5)[:0]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(route, layout):
    device, statistics = route
    for dtypes in [(torch.float64, dtype) for dtype in FLOATS] + [(torch.float16, torch.float16)]:
        pair = LAYOUTS[layout](*noisy_pair(150_000, dtypes, device, 40))
        assert statistics(*pair) == expected(*pair), dtypes


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_other_dtypes(request, device):
    if device == "cuda":
        request.getfixturevalue("real_gpu")
    values = torch.arange(-500, 501)
    for first, second in itertools.product([*OTHERS, torch.float64], OTHERS):
        pair = (values * 41).to(first).to(device), values.flip(0).to(second).to(device)
        assert error_statistics(*pair) == expected(*pair), (first, second)


def test_the_number_of_threads_changes_no_bit():
    pair = noisy_pair(1_000_003, (torch.float64, torch.float32), "cpu", 9)
    before = torch.get_num_threads()
    try:
        results = [(torch.set_num_threads(threads), by_cpu_loop(*pair)) for threads in (1, 2, 3, 7)]
    finally:
        torch.set_num_threads(before)
    assert results == [results[0]] * 4


def test_other_shapes_and_devices_are_refused():
    with pytest.raises(RuntimeError, match=r"shape \[2\] with one of shape \[1, 2\]"):
        error_statistics(torch.ones(2), torch.ones(1, 2))
    with pytest.raises(RuntimeError, match="on cpu with one on meta"):
        error_statistics(torch.ones(2), torch.ones(2, device="meta"))


def test_the_kernel_repeats_itself_exactly(kernel):
    pair = noisy_pair(5_000_011, (torch.float64, torch.float32), "cuda", 9)
    assert [kernel(*pair) for _ in range(20)] == [kernel(*pair)] * 20


def test_the_kernel_waits_for_the_current_stream(kernel):
    reference, candidate = torch.zeros(2, 4096, device="cuda")
    kernel(reference.fill_(0), candidate)  # loading a kernel would wait for every stream
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert kernel(reference, candidate.fill_(3))["error_l2"] == 3 * 64


@pytest.mark.parametrize("first", [0, 1], ids=["packed", "strided"])
def test_the_kernel_counts_past_32_bits(kernel, first):
    if torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() < 17 << 30:
        pytest.skip("needs 17 GiB of GPU memory")
    count = 2**32 + 5001
    reference, candidate = (torch.ones(first + count, dtype=torch.float16, device="cuda")[first:] for _ in range(2))
    candidate[2**31 + 1], candidate[2**32 + 1], candidate[-1] = 4, 5, math.nan
    found = kernel(reference, candidate)
    assert (found["norm_l2"], found["error_l2"], found["unmatched"]) == (math.sqrt(count - 1), 5, 1)
    assert kernel(reference.fill_(math.nan), candidate)["reference_nans"] == count


def error_l2_in_new_process(preparation):
    """Also says whether it took memory on the GPU, as only the operators do."""
    code = f"""
{preparation}
import torch
from dpcheck._worker import load_extension
pair = torch.zeros(4, device="cuda"), torch.full([4], 3.0, device="cuda")
before = torch.cuda.max_memory_allocated()
print(load_extension().error_statistics(*pair)["error_l2"], torch.cuda.max_memory_allocated() > before)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_virtual_gpus_take_the_operators():
    assert error_l2_in_new_process("from dpcheck import virtual_gpu; virtual_gpu.install(1)") == ["6.0", "True"]


def test_the_benchmark_finds_no_temporary_on_the_cpu(engine):
    benchmark = Path(__file__).parents[3] / "benchmarks/compare.py"
    line = [sys.executable, benchmark, "cpu", "--engine", engine, "--mebibytes", "40", "--repeats", "1"]
    rows = [json.loads(row) for row in subprocess.check_output(line, text=True).splitlines()]
    assert [f"torch.{row['dtype']}" for row in rows] == [str(dtype) for dtype in FLOATS]
    assert all(row["extra_bytes"] < 8 << 20 for row in rows), rows
