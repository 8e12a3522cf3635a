"""Times the comparison of two large tensors against torch.testing.assert_close and a plain copy.

Prints one JSON object for each dtype: medians in seconds, and the most memory that the comparison added, in bytes.
"""

import argparse
import importlib.machinery
import importlib.util
import json
import re
import statistics
import time
from pathlib import Path

import torch

DTYPES = ("float64", "float32", "float16", "bfloat16")


def load_error_statistics(engine):
    spec = importlib.machinery.PathFinder.find_spec("_native", [engine])
    if spec is None:
        raise SystemExit(f"{engine} holds no engine that was built for this Python")
    extension = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(extension)
    return extension.error_statistics


def median_seconds(body, device, repeats):
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    body()
    seconds = []
    for _ in range(repeats):
        wait()
        start = time.perf_counter()
        body()
        wait()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def peak_resident_bytes():
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


def extra_bytes(body, device):
    """By torch's allocator on a GPU, and by the process's resident memory on the CPU."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        peak = torch.cuda.max_memory_allocated
    else:
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        peak = peak_resident_bytes
    before = peak()
    body()
    return max(0, peak() - before)


def measure(error_statistics, dtype_name, device, size, repeats):
    dtype = getattr(torch, dtype_name)
    reference = torch.empty(size // dtype.itemsize, dtype=dtype, device=device).uniform_(-1, 1)
    candidate = reference.clone()  # equal, since assert_close takes longer still to describe a difference

    def ours():
        return error_statistics(reference, candidate)

    return {
        "dtype": dtype_name,
        "extra_bytes": extra_bytes(ours, device),
        "ours": median_seconds(ours, device, repeats),
        "assert_close": median_seconds(lambda: torch.testing.assert_close(candidate, reference), device, repeats),
        "copy": median_seconds(lambda: candidate.copy_(reference), device, repeats),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument("--engine", required=True, help="the folder of the engine, such as build/lib/dpcheck")
    parser.add_argument("--mebibytes", type=int, default=1024, help="the size of each tensor (default: 1024)")
    parser.add_argument("--repeats", type=int, help="timed calls of each kind (default: 3 on the CPU, 21 on a GPU)")
    options = parser.parse_args()
    repeats = {"cpu": 3, "cuda": 21}[options.device] if options.repeats is None else options.repeats
    if min(options.mebibytes, repeats) < 1:
        parser.error("--mebibytes and --repeats must be at least 1")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("this torch finds no GPU")
    error_statistics = load_error_statistics(options.engine)
    for dtype_name in DTYPES:
        figures = measure(error_statistics, dtype_name, options.device, options.mebibytes << 20, repeats)
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
