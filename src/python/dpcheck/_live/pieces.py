"""What torch's own kinds of sharding say of a parameter: which piece of which tensor this rank holds."""

from __future__ import annotations

import importlib
import inspect
import re
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

from .._torch_names import Hook
from .run import Run

_WRAPPERS = re.compile(r"\b(_fsdp_wrapped_module|_checkpoint_wrapped_module|_orig_mod)(\.|$)")


class Piece(NamedTuple):
    """As in engine/strategies/shard_layout.h."""

    name: str
    shape: list[int]
    offsets: list[int]
    values: torch.Tensor
    gradient: torch.Tensor | None


def is_dtensor(tensor: Any) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def local(tensor: Any) -> torch.Tensor:
    own: torch.Tensor = tensor._local_tensor if is_dtensor(tensor) else tensor
    return own.detach()


def is_part(tensor: Any) -> bool:
    """Whether the tensor itself says so, as a DTensor does."""
    if is_dtensor(tensor):
        return bool(tensor._local_tensor.shape != tensor.shape)
    sharded = getattr(sys.modules.get("torch.distributed._shard.sharded_tensor"), "ShardedTensor", ())
    return isinstance(tensor, sharded) and len(tensor.metadata().shards_metadata) > 1


def plain_name(name: str) -> str:
    return _WRAPPERS.sub("", name)


def _piece_of_dtensor(name: str, parameter: Any, gradient: Any) -> Piece:
    locate = importlib.import_module("torch.distributed.tensor._utils").compute_local_shape_and_global_offset
    offsets = locate(parameter.shape, parameter.device_mesh, parameter.placements)[1]
    if gradient is not None and gradient.placements != parameter.placements:
        gradient = gradient.redistribute(placements=parameter.placements)
    own = None if gradient is None else local(gradient)
    return Piece(name, list(parameter.shape), list(map(int, offsets)), local(parameter), own)


class Wrappers:
    """Sees FSDP being applied. In float64, that happens to a wide model, and without mixed precision."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._flattened: weakref.WeakSet[Any] = weakref.WeakSet()
        self.data_ranks: list[int] = []  # that FSDP gives the same model and other rows
        self.mixed_precision: torch.dtype | None = None
        Hook.FULLY_SHARD.wrap(self._fully_shard, everywhere=True)
        Hook.FSDP_BUILD.wrap(self._flatten)

    def _fully_shard(self, original: Callable[..., Any], module: Any, **options: Any) -> Any:
        if self._run.active:
            mesh = options.get("mesh")
            self.data_ranks = self.data_ranks or (_ranks_of(mesh) if mesh is not None else _world())
        if self._run.active and self._run.trial.float64:
            options.pop("mp_policy", None)
            for part in module if isinstance(module, list) else [module]:
                self._run.aside(part.double)
        self.mixed_precision = getattr(options.get("mp_policy"), "param_dtype", self.mixed_precision)
        return original(module, **options)

    def _flatten(self, original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if not self._run.active:
            return original(*args, **kwargs)
        call = inspect.signature(original).bind(*args, **kwargs)
        wrapper = call.arguments["self"]
        if self._run.trial.float64:
            call.arguments["mixed_precision"] = None
            self._run.aside(call.arguments["module"].double)
        original(*call.args, **call.kwargs)
        self._flattened.add(wrapper)
        self.mixed_precision = wrapper.mixed_precision.param_dtype or self.mixed_precision
        is_hybrid = getattr(wrapper, "_inter_node_pg", None) is not None
        self.data_ranks = _world() if is_hybrid else dist.get_process_group_ranks(wrapper.process_group)
        return None

    def widen(self) -> None:
        """Accelerate turns whatever is not float32 into it, when it has wrapped a model for mixed precision."""
        for handle in [wrapper._handle for wrapper in self._flattened] if self._run.trial.float64 else ():
            if handle is not None and handle.flat_param.dtype != torch.float64:
                handle.flat_param.data = self._run.aside(handle.flat_param.data.double)

    def pieces(self, root: nn.Module, named: list[tuple[str, Any]], gradients: dict[int, Any]) -> list[Piece]:
        """`gradients` are by the id of their parameter."""
        paths = {id(part): plain_name(f"{path}.") for path, part in root.named_modules()} if self._flattened else {}
        flats = [wrapper._handle.flat_param for wrapper in self._flattened if wrapper._handle is not None]
        whole_flats = {id(flat): flat for flat in flats}
        views = {id(one): (flat, place) for flat in flats for place, one in enumerate(flat._params or [])}

        def of_flat(flat: Any, place: int, values: torch.Tensor, gradient: Any) -> Piece:
            info = flat._param_infos[place]
            name = paths.get(id(info.module), info.module_name + ".").lstrip(".") + info.param_name
            start = flat._shard_param_infos[place].intra_param_start_idx or 0
            flat_gradient = None if gradient is None else gradient.view(-1)
            return Piece(name, list(flat._shapes[place]), [start], values.view(-1), flat_gradient)

        found = []
        for name, parameter in named:
            gradient = gradients.get(id(parameter))
            if is_dtensor(parameter):
                found.append(_piece_of_dtensor(name, parameter, gradient))
            elif id(parameter) in views:
                found.append(of_flat(*views[id(parameter)], parameter.detach(), gradient))
            elif id(parameter) in whole_flats:
                for place, shard in enumerate(parameter._shard_param_infos):
                    run = slice(shard.offset_in_shard or 0, (shard.offset_in_shard or 0) + (shard.numel_in_shard or 0))
                    part = None if gradient is None else gradient[run]
                    found.append(of_flat(parameter, place, parameter.detach()[run], part))
            else:
                found.append(Piece(name, list(parameter.shape), [0] * parameter.dim(), parameter.detach(), gradient))
        return found


def _world() -> list[int]:
    return list(range(dist.get_world_size())) if dist.is_initialized() else [0]


def _ranks_of(mesh: Any) -> list[int]:
    return sorted(mesh.mesh.flatten().tolist())


def peers_of(named: list[tuple[str, Any]]) -> list[int]:
    """The ranks that its DTensors are spread over."""
    meshes = {id(one.device_mesh): one.device_mesh for _, one in named if is_dtensor(one)}
    return sorted({rank for mesh in meshes.values() for rank in _ranks_of(mesh)})
