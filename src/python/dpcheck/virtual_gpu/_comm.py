"""The copies between devices under nn.DataParallel, which torch implements only in its CUDA library.

Which results alias their source, and with what strides, follows the originals: faults depend on both.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor


def _gpu(index: int) -> torch.device:
    return torch.device("cuda", index)


def broadcast(tensor: Tensor, devices: Sequence[int]) -> list[Tensor]:
    return [tensor.to(_gpu(index)) for index in devices]


def broadcast_out(tensor: Tensor, out: Sequence[Tensor]) -> list[Tensor]:
    return [target.copy_(tensor) for target in out]


def broadcast_coalesced(tensors: Sequence[Tensor], devices: Sequence[int], _buffer_size: int) -> list[list[Tensor]]:
    if any(tensor.get_device() != devices[0] for tensor in tensors):
        raise RuntimeError(f"All tensors must be on devices[0]: {devices[0]}")

    def replica(tensor: Tensor, index: int) -> Tensor:
        # The original sends one flat buffer, so every copy but the first device's is contiguous.
        layout = torch.preserve_format if tensor.is_sparse else torch.contiguous_format
        return tensor.detach().to(_gpu(index), copy=True, memory_format=layout)

    return [list(tensors), *([replica(tensor, index) for tensor in tensors] for index in devices[1:])]


def scatter(
    tensor: Tensor, devices: Sequence[int], sizes: Sequence[int] | None, dim: int, _streams: object = None
) -> list[Tensor]:
    if sizes is not None and len(sizes) != len(devices):
        raise RuntimeError(
            "Expected devices and chunk_sizes to be of same length, but got "
            f"len(devices) = {len(devices)} and len(chunk_sizes) = {len(sizes)}"
        )
    chunks = tensor.chunk(len(devices), dim) if sizes is None else tensor.split_with_sizes(list(sizes), dim)
    return [chunk.to(_gpu(index)) for chunk, index in zip(chunks, devices, strict=False)]


def scatter_out(tensor: Tensor, out: Sequence[Tensor], dim: int, _streams: object = None) -> list[Tensor]:
    chunks = tensor.split_with_sizes([target.size(dim) for target in out], dim)
    return [target.copy_(chunk) for target, chunk in zip(out, chunks, strict=True)]


def _joined_shape(tensors: Sequence[Tensor], dim: int) -> list[int]:
    if not tensors:
        raise RuntimeError("Expected at least one tensor to gather from")
    tensors[0].size(dim)  # rejects a missing axis with torch's own error
    expected = list(tensors[0].shape)
    for position, tensor in enumerate(tensors):
        if not tensor.is_cuda:
            raise RuntimeError(
                f"Expected all input tensors to be CUDA tensors, but tensor at index {position} "
                f"has device '{tensor.device}'"
            )
        if tensor.dim() != len(expected):
            raise RuntimeError(
                "Expected all input tensors to have the same number of dimensions, but tensor at index "
                f"{position} has {tensor.dim()} dimensions, (expected {len(expected)})"
            )
        expected[dim] = tensor.size(dim)
        if list(tensor.shape) != expected:
            raise RuntimeError(
                f"Input tensor at index {position} has invalid shape {list(tensor.shape)}, but expected {expected}"
            )
    expected[dim] = sum(tensor.size(dim) for tensor in tensors)
    return expected


def gather(tensors: Sequence[Tensor], dim: int, destination: int | None) -> Tensor:
    _joined_shape(tensors, dim)
    device = "cuda" if destination is None else "cpu" if destination == -1 else _gpu(destination)
    return torch.cat([tensor.to(device, tensors[0].dtype) for tensor in tensors], dim)


def gather_out(tensors: Sequence[Tensor], out: Tensor, dim: int) -> Tensor:
    expected = _joined_shape(tensors, dim)
    if list(out.shape) != expected:
        raise RuntimeError(f"Expected out tensor to have shape {expected}, but got {list(out.shape)}")
    return out.copy_(gather(tensors, dim, out.get_device()))
