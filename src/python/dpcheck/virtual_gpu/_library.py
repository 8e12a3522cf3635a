"""The C interface of libdpcheck_virtual_gpu.so, as declared in src/virtual_gpu/api.h."""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import c_bool, c_char_p, c_int, c_int64
from typing import Any, NoReturn

MAX_DEVICES = 64
ORIGIN = ctypes.CFUNCTYPE(c_int)

_SIGNATURES: dict[str, tuple[Any, list[Any]]] = {
    "install": (None, [c_int]),
    "play_cards": (c_int, []),
    "loaded_in_time": (c_bool, []),
    "take_refusal": (c_char_p, []),
    "record_refusal": (None, [c_char_p]),
    "set_capacity": (None, [c_int64]),
    "total_bytes": (c_int64, []),
    "allocated_bytes": (c_int64, [c_int]),
    "peak_bytes": (c_int64, [c_int]),
    "reset_peak": (None, [c_int]),
    "peak_reserve_bytes": (c_int64, [c_int]),
    "peak_workspace_bytes": (c_int64, [c_int]),
    "set_shapes_only": (None, [c_bool]),
    "start_history": (None, [ORIGIN]),
    "write_history": (c_int64, [c_int]),
    "count": (c_int, []),
    "current_device": (c_int, []),
    "set_current_device": (c_bool, [c_int]),
}


@functools.cache
def library() -> ctypes.CDLL:
    folder = os.environ.get("DPCHECK_ENGINE")
    if not folder:
        raise RuntimeError("DPCHECK_ENGINE must name the folder that holds libdpcheck_virtual_gpu.so")
    # PyDLL keeps the GIL, which is cheaper for calls this short.
    loaded = ctypes.PyDLL(os.path.join(folder, "libdpcheck_virtual_gpu.so"), ctypes.RTLD_GLOBAL)
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(loaded, f"dpcheck_virtual_gpu_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def is_loaded() -> bool:
    return library.cache_info().currsize > 0


def refuse(feature: str) -> NoReturn:
    """Fails for a limit of virtual GPUs, and records that the model is not to blame."""
    library().dpcheck_virtual_gpu_record_refusal(feature.encode())
    raise NotImplementedError(f"virtual GPUs cannot provide {feature}; this needs a real GPU")
