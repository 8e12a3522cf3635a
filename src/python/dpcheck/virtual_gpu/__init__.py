"""Virtual GPUs for a Python process: cuda:0..N-1 in host memory.

The devices, kernels and rules live in libdpcheck_virtual_gpu.so. This package only replaces the parts of torch's
Python layer that go to the CUDA driver without passing through LibTorch's dispatcher.
"""

from __future__ import annotations

import functools
import os

from . import _library

__all__ = ["install", "take_refusal"]


def install(count: int) -> None:
    """Gives this process virtual GPUs, for good. Call it before `import torch`; later calls change their number."""
    os.environ["USE_HUB_KERNELS"] = "NO"  # or transformers would fetch CUDA kernels for its layers
    if not 1 <= count <= _library.MAX_DEVICES:
        raise ValueError(f"the number of virtual GPUs must be 1 to {_library.MAX_DEVICES}, not {count}")
    library = _library.library()
    if not library.dpcheck_virtual_gpu_loaded_in_time():
        raise RuntimeError("virtual GPUs must be installed before torch is imported")
    import torch  # noqa: F401  # A CUDA build registers its kernels now, and ours must come after them.

    library.dpcheck_virtual_gpu_install(count)
    _adapt_torch()
    from . import _overrides

    _overrides.forget_device_count()


def take_refusal() -> str | None:
    """The last feature that virtual GPUs could not provide since the previous call, if any."""
    if not _library.is_loaded():
        return None
    feature: bytes | None = _library.library().dpcheck_virtual_gpu_take_refusal()
    return None if feature is None else feature.decode()


@functools.cache
def _adapt_torch() -> None:
    from . import _overrides

    _overrides.apply()
