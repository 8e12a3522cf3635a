"""Every name in torch that virtual GPUs replace. Most are private and move between versions, so they all stand here."""

from __future__ import annotations

import functools
import importlib
import logging
import types
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from . import _comm, _deepspeed, _devices, _libraries, _streams, _tensors
from ._library import refuse
from ._rebind import around, assign, rebind, when_imported

_C: Any = torch._C
_CUDNN_VERSION = (9, 10, 0)
_NCCL_VERSION = (2, 27, 3)


def apply() -> None:
    cuda_build = hasattr(_C, "_cuda_getDeviceCount")
    _refuse_the_driver()
    _override_devices()
    _override_memory()
    _override_streams()
    _override_data_parallel()
    _override_libraries()
    _override_code_generation()
    _libraries.install()
    _deepspeed.install()
    _override_profiler()
    if torch.distributed.is_available():
        _override_distributed()
    if not cuda_build:
        _override_cpu_only_build()


def forget_device_count() -> None:
    """Clears DataParallel's cached copy streams, which are sized for the device count that it first saw."""
    assign(importlib.import_module("torch.nn.parallel._functions"), _streams=None)


def _returning(value: object) -> Callable[..., Any]:
    return lambda *_, **__: value


def _refusing(feature: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: refuse(feature)


def _refuse_the_driver() -> None:
    """Whatever is not given a stand-in below is refused, including what a later torch adds."""
    for name, value in list(vars(_C).items()):
        if name.startswith(("_cuda_", "_nccl_")) and isinstance(value, types.BuiltinFunctionType):
            setattr(_C, name, _refusing(f"torch._C.{name}"))
    for name in ("CUDAGraph", "graph"):
        assign(getattr(torch.cuda, name), __new__=staticmethod(_refusing("CUDA graphs")))
    rebind(torch.cuda, graph_pool_handle=_refusing("CUDA graphs"), make_graphed_callables=_refusing("CUDA graphs"))
    assign(torch.cuda.MemPool, __new__=staticmethod(_refusing("CUDA memory pools")))
    assign(torch.cuda.ExternalStream, __new__=staticmethod(_refusing("external CUDA streams")))
    assign(torch.UntypedStorage, _share_cuda_=_refusing("CUDA tensors shared between processes"))
    assign(_C, _cuda_jiterator_compile_and_launch_kernel=_refusing("custom CUDA kernels (jiterator)"))
    assign(
        torch.cuda,
        _compile_kernel=_refusing("custom CUDA kernels (NVRTC)"),
        _get_pynvml_handler=_refusing("NVML's sensors"),
    )


def _override_devices() -> None:
    assign(
        _C,
        _cuda_init=_returning(None),
        _cuda_isInBadFork=_returning(False),
        _cuda_getDeviceCount=_devices.count,
        _cuda_getDevice=_devices.current,
        _cuda_setDevice=_devices.choose,
        # Dynamo keeps a table by identity, so these must be two objects.
        _cuda_exchangeDevice=lambda index: _devices.exchange(index),
        _cuda_maybeExchangeDevice=lambda index: _devices.exchange(index),
        _cuda_hasPrimaryContext=lambda index: 0 <= index < _devices.count(),
        _cuda_canDeviceAccessPeer=lambda index, peer: index != peer,
        _cuda_getArchFlags=_returning("sm_80"),
        _cuda_getCompiledVersion=_returning(12080),
        _cuda_synchronize=_returning(None),
        _cuda_sleep=_returning(None),
        _cuda_ipc_collect=_returning(None),
        _cuda_set_sync_debug_mode=_returning(None),
        _cuda_get_sync_debug_mode=_returning(0),
    )
    assign(
        torch.cuda,
        _initialized=True,
        _is_in_bad_fork=_C._cuda_isInBadFork,  # a virtual GPU survives a fork
        _exchange_device=_C._cuda_exchangeDevice,
        _maybe_exchange_device=_C._cuda_maybeExchangeDevice,
        _get_device_properties=_devices.properties,
        _device_count_nvml=_returning(-1),
        default_generators=_devices.DefaultGenerators(),
        cudart=_returning(_cudart()),
    )
    # The original asks NVML, obeys CUDA_VISIBLE_DEVICES and caches its answer.
    rebind(torch.cuda, device_count=functools.wraps(torch.cuda.device_count)(lambda: _devices.count()))


def _cudart() -> object:
    class Runtime:
        cudaError = types.SimpleNamespace(success=0)
        cudaProfilerStart = cudaProfilerStop = staticmethod(_returning(0))
        cudaHostRegister = cudaHostUnregister = staticmethod(_returning(0))
        cudaMemGetInfo = staticmethod(_devices.free_and_total)

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_"):
                raise AttributeError(name)
            return _refusing(f"the CUDA runtime's {name}")

    runtime = Runtime()
    assign(torch.cuda, _cudart=runtime)
    assign(torch.cuda.profiler, cudart=_returning(runtime))
    return runtime


def _override_memory() -> None:
    assign(
        _C,
        _cuda_memoryStats=_devices.memory_statistics,
        _cuda_resetPeakMemoryStats=_devices.reset_peak,
        _cuda_resetAccumulatedMemoryStats=_returning(None),
        _cuda_emptyCache=_returning(None),
        _cuda_clearCublasWorkspaces=_returning(None),
        _cuda_setMemoryFraction=_returning(None),
        _cuda_getMemoryFraction=_returning(1.0),
        _cuda_getAllocatorBackend=_returning("native"),
        _cuda_cudaCachingAllocator_is_enabled=_returning(True),
        _cuda_hostMemoryStats=lambda: {},
        _cuda_isHistoryEnabled=_returning(False),
        _host_emptyCache=_returning(None),
    )
    assign(torch.UntypedStorage, __new__=staticmethod(_tensors.new_storage), resize_=_tensors.resize_storage)


def _override_streams() -> None:
    assign(
        _C,
        _cuda_getCurrentStream=_streams.current_identity,
        _cuda_getCurrentRawStream=lambda index: _streams.current_identity(index)[0],
        _cuda_getDefaultStream=_streams.default_identity,
        _cuda_setStream=_streams.select,
        _cuda_isCurrentStreamCapturing=_returning(False),
    )
    assign(torch.cuda.graphs, _cuda_isCurrentStreamCapturing=_C._cuda_isCurrentStreamCapturing)
    rebind(torch.cuda, Stream=_streams.Stream, Event=_streams.Event)


def _override_data_parallel() -> None:
    assign(
        _C,
        _broadcast=_comm.broadcast,
        _broadcast_out=_comm.broadcast_out,
        _broadcast_coalesced=_comm.broadcast_coalesced,
        _scatter=_comm.scatter,
        _scatter_out=_comm.scatter_out,
        _gather=_comm.gather,
        _gather_out=_comm.gather_out,
    )
    # Without NCCL inside one process, DataParallel sums its gradients with ordinary operators.
    assign(torch.cuda.nccl, is_available=_returning(False), version=_returning(_NCCL_VERSION))


def _override_libraries() -> None:
    cudnn: Any = torch.backends.cudnn
    major, minor, patch = _CUDNN_VERSION
    assign(cudnn.m, _init=_returning(True), version=_returning(major * 10000 + minor * 100 + patch))
    assign(cudnn.m, is_available=_returning(True))
    assign(torch, _use_cudnn_rnn_flatten_weight=_returning(True))
    limit = {"value": 10}
    assign(
        _C,
        _cuda_get_cudnn_benchmark_limit=lambda: limit["value"],
        _cuda_set_cudnn_benchmark_limit=lambda value: limit.update(value=value),
        _cuda_tunableop_is_enabled=_returning(False),
        # These guard direct calls of kernels that have no stand-in.
        _can_use_flash_attention=_returning(False),
        _can_use_mem_efficient_attention=_returning(False),
        _can_use_cudnn_attention=_returning(False),
    )
    marks = ("rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA", "deviceRangeStart", "deviceRangeEnd")
    assign(torch.cuda.nvtx, _nvtx=types.SimpleNamespace(**dict.fromkeys(marks, _returning(0))))


def _override_code_generation() -> None:
    inductor: Any = torch._TorchCompileInductorWrapper
    compile_graph = inductor.__call__

    def compile_unless_on_gpu(self: object, graph: Any, inputs: list[Any], *args: Any, **kwargs: Any) -> Any:
        values = (node.meta.get("example_value") for node in graph.graph.nodes)
        if any(isinstance(value, torch.Tensor) and value.is_cuda for value in (*inputs, *values)):
            refuse("torch.compile with code generation (Inductor)")
        return compile_graph(self, graph, inputs, *args, **kwargs)

    inductor.__call__ = compile_unless_on_gpu
    if hasattr(_C, "_jit_override_can_fuse_on_gpu"):
        _C._jit_override_can_fuse_on_gpu(False)  # TorchScript then runs its operators one by one
    logging.getLogger("torch.utils.flop_counter").addFilter(lambda record: "triton not found" not in str(record.msg))
    when_imported(
        "triton.runtime.jit", lambda jit: assign(jit.KernelInterface, __getitem__=_refusing("Triton kernels"))
    )


def _override_profiler() -> None:
    """Virtual kernels show up as the CPU's. Asking for device times would record real CUDA events."""
    profile: Any = torch.autograd.profiler.profile
    initialise = profile.__init__

    def on_cpu_only(self: object, *args: Any, **options: Any) -> None:
        if options.pop("use_cuda", False) or options.get("use_device") == "cuda":
            options.update(use_device=None, use_cpu=True)
        initialise(self, *args, **options)

    profile.__init__ = on_cpu_only


def _override_distributed() -> None:
    from . import _distributed

    c10d: Any = torch.distributed.distributed_c10d
    assign(torch.distributed, ProcessGroupNCCL=_distributed.ProcessGroupNCCL)
    assign(
        c10d,
        **dict.fromkeys(
            ("ProcessGroupNCCL", "ProcessGroupNCCL2", "ProcessGroupNCCLLazy"), _distributed.ProcessGroupNCCL
        ),
        _NCCL_AVAILABLE=True,
        default_pg_nccl_timeout=_distributed.ProcessGroupNCCL.Options()._timeout,
        _get_split_source=_returning(None),  # splitting a communicator is NCCL's shortcut to a new group
        _new_process_group_helper=_distributed.adapt_group_constructor(c10d._new_process_group_helper),
    )
    rebind(c10d, split_group=_distributed.split_group)
    assign(torch._C._distributed_c10d, _hash_tensors=_distributed.hash_tensors)
    around(torch.autograd.profiler.profile, "_parse_kineto_results", _distributed.name_profiled_calls)
    _distributed.install_grouped_calls()
    _distributed.let_meshes_choose_devices()
    assign(importlib.import_module("torch.distributed.rendezvous"), TCPStore=_distributed.rendezvous_store)


def _override_cpu_only_build() -> None:
    assign(torch.backends.cuda, is_built=_returning(True))
    assign(torch.version, cuda="12.8")
    assign(importlib.import_module("torch.backends.cudnn.rnn"), get_cudnn_mode=_returning(0))
    assign(torch.cuda, **_tensors.legacy_types())
    assign(torch.Tensor, type=_tensors.accepting_legacy_types(torch.Tensor.type))
    assign(torch, set_default_tensor_type=_tensors.refusing_legacy_default(torch.set_default_tensor_type))
