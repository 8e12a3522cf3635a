"""SyncBatchNorm leaves out ranks without rows, by a mask of gathered counts that a prediction may not have computed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .._torch_names import Hook


def _without_mask(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """It takes all ranks while a CUDA graph is captured, which has the same shapes."""
    is_capturing, torch.cuda.is_current_stream_capturing = torch.cuda.is_current_stream_capturing, lambda: True
    try:
        return original(*args, **kwargs)
    finally:
        torch.cuda.is_current_stream_capturing = is_capturing


def install() -> None:
    Hook.SYNC_NORM_FORWARD.wrap(_without_mask)
