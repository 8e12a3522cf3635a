"""Functions of torch and its frameworks that dpcheck hooks, and the private names that it reads. A test looks each up.

The hooks on loaders, schedulers, draws and the making of modules stand where they are used. Virtual GPUs have a table
of their own, in virtual_gpu/_overrides.py.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .virtual_gpu._rebind import around, around_everywhere, when_imported


class _Hook(enum.Enum):
    """A module, and the way from there to a function."""

    def wrap(self, replacement: Callable[..., Any], everywhere: bool = False) -> None:
        """`replacement` takes the original, and then its arguments. It is `everywhere` that torch has imported it."""
        module, _, path = self.value.partition(":")
        *owners, name = path.split(".")

        def adapt(found: ModuleType) -> None:
            (around_everywhere if everywhere else around)(functools.reduce(getattr, owners, found), name, replacement)

        when_imported(module, adapt)


class Hook(_Hook):
    MODULE_CALL = "torch.nn:Module._call_impl"
    MODULE_CONVERT = "torch.nn:Module._apply"
    MODULE_SET = "torch.nn:Module.__setattr__"
    NAMED_PARAMETERS = "torch.nn:Module.named_parameters"
    LOAD_STATE = "torch.nn:Module.load_state_dict"
    SYNC_NORM_FORWARD = "torch.nn:SyncBatchNorm.forward"
    RNN_CHECK_INPUT = "torch.nn:RNNBase.check_input"
    RNN_FLATTEN = "torch.nn:RNNBase.flatten_parameters"
    CHECKPOINT = "torch.utils.checkpoint:CheckpointFunction.apply"

    DP_BUILD = "torch.nn:DataParallel.__init__"
    DP_FORWARD = "torch.nn:DataParallel.forward"
    DP_APPLY = "torch.nn:DataParallel.parallel_apply"
    DP_GATHER = "torch.nn:DataParallel.gather"
    DP_FUNCTION = "torch.nn.parallel:data_parallel"
    DDP_BUILD = "torch.nn.parallel:DistributedDataParallel.__init__"
    DDP_FORWARD = "torch.nn.parallel:DistributedDataParallel.forward"
    DDP_NO_SYNC = "torch.nn.parallel:DistributedDataParallel.no_sync"
    FULLY_SHARD = "torch.distributed.fsdp:fully_shard"
    FSDP_BUILD = "torch.distributed.fsdp:FullyShardedDataParallel.__init__"
    FSDP_CLIP = "torch.distributed.fsdp:FullyShardedDataParallel.clip_grad_norm_"

    TENSOR_BACKWARD = "torch:Tensor.backward"
    BACKWARD = "torch.autograd:backward"
    GRAD = "torch.autograd:grad"
    SCALER_BUILD = "torch.amp:GradScaler.__init__"
    SCALER_STEP = "torch.amp:GradScaler.step"
    HOOK_STEP = "torch.optim:Optimizer.profile_hook_step"
    CLIP_NORM = "torch.nn.utils.clip_grad:clip_grad_norm_"
    CLIP_VALUE = "torch.nn.utils.clip_grad:clip_grad_value_"
    CLIP_WITH_NORM = "torch.nn.utils:clip_grads_with_norm_"
    ZERO_GRADIENTS = "torch.optim:Optimizer.zero_grad"
    MODULE_ZERO_GRADIENTS = "torch.nn:Module.zero_grad"
    OPTIMIZER_BUILD = "torch.optim:Optimizer.__init__"
    PLATEAU_STEP = "torch.optim.lr_scheduler:ReduceLROnPlateau.step"
    SAMPLER_BUILD = "torch.utils.data:DistributedSampler.__init__"
    BEGIN_EPOCH = "torch.utils.data.dataloader:_BaseDataLoaderIter._reset"
    NEXT_INDICES = "torch.utils.data.dataloader:_BaseDataLoaderIter._next_index"
    NEXT_BATCH = "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__"
    SUBSET_BUILD = "torch.utils.data:Subset.__init__"
    PIN = "torch:Tensor.pin_memory"
    SAVE = "torch:save"
    SAVE_SHARDS = "torch.distributed.checkpoint:save"
    LOAD = "torch:load"
    LOAD_SHARDS = "torch.distributed.checkpoint:load"
    LOAD_OPTIMIZER = "torch.optim:Optimizer.load_state_dict"
    LOAD_SCHEDULE = "torch.optim.lr_scheduler:LRScheduler.load_state_dict"
    LOAD_SCALER = "torch.amp:GradScaler.load_state_dict"
    SET_DRAWS = "torch:set_rng_state"
    SET_GPU_DRAWS = "torch.cuda:set_rng_state"

    LAUNCH = "torch.distributed.launcher.api:launch_agent"
    INIT_GROUP = "torch.distributed:init_process_group"
    DESTROY_GROUP = "torch.distributed:destroy_process_group"
    NEW_GROUP = "torch.distributed:new_group"
    SEND = "torch.distributed:send"
    RECEIVE = "torch.distributed:recv"
    RECEIVE_OBJECTS = "torch.distributed:recv_object_list"
    GROUP_SEND = "torch.distributed:ProcessGroup.send"
    GROUP_RECEIVE = "torch.distributed:ProcessGroup.recv"
    MONITORED_BARRIER = "torch.distributed:monitored_barrier"
    WAIT = "torch.distributed:Work.wait"
    JOIN_BEGIN = "torch.distributed.algorithms.join:Join.__enter__"
    JOIN = "torch.distributed.algorithms.join:Join.__exit__"

    # For GPUs that share a card.
    DEVICE_INDEX = "torch._utils:_get_device_index"
    CUDA_DEVICE_INDEX = "torch.cuda._utils:_get_device_index"
    ACCELERATOR_INDEX = "torch.accelerator._utils:_get_device_index"
    LOADED_DEVICE = "torch.serialization:_validate_device"
    FSDP_DEVICE = "torch.distributed.fsdp._init_utils:_get_device_from_device_id"
    BARRIER = "torch.distributed:barrier"


class TrainerHook(_Hook):
    BUILD = "transformers.trainer:Trainer.__init__"
    COMPUTE_LOSS = "transformers.trainer:Trainer.compute_loss"


class LightningHook(_Hook):
    VALIDATES = "lightning.pytorch.loops.training_epoch_loop:_TrainingEpochLoop._should_check_val_fx"
    VALIDATES_BY_OLD_NAME = "pytorch_lightning.loops.training_epoch_loop:_TrainingEpochLoop._should_check_val_fx"


class DeepSpeedHook(_Hook):
    BUILD = "deepspeed.runtime.engine:DeepSpeedEngine.__init__"
    BACKWARD = "deepspeed.runtime.engine:DeepSpeedEngine.backward"
    STEP = "deepspeed.runtime.engine:DeepSpeedEngine._take_model_step"
    HOOK_OUTPUTS = "deepspeed.runtime.engine:register_output_backward_hooks"
    CONSOLIDATE = "deepspeed.runtime.engine:DeepSpeedEngine._zero3_consolidated_16bit_state_dict"
    ZERO_CONFIG = "deepspeed.runtime.config:get_zero_config"
    FLOAT16_CONFIG = "deepspeed.runtime.config:get_float16_config"
    BATCH_ASSERTION = "deepspeed.runtime.config:DeepSpeedConfig._batch_assertion"
    PARTITION = "deepspeed.runtime.zero.partition_parameters:Init.__init__"
    LAUNCHER_OPTIONS = "deepspeed.launcher.runner:parse_args"
    LAUNCHER_HOSTS = "deepspeed.launcher.runner:fetch_hostfile"


# By their owner, which has them as attributes or sets them in its source.
PRIVATE_NAMES = {
    "torch:_C": [
        "_current_graph_task_id",
        "_get_tracing_state",
        "_jit_set_num_profiled_runs",
        "_len_torch_dispatch_stack",
    ],
    "torch:Tensor": ["_base", "_values", "_version"],
    "torch:UntypedStorage": ["_cdata"],
    "torch._ops:OpOverload": ["_schema"],
    "torch.cuda:": ["_lazy_call"],
    "torch.nn:Module": ["_buffers", "_forward_hooks", "_modules", "_named_members", "_parameters"],
    "torch.nn:RNNBase": ["_flat_weights", "_update_flat_weights"],
    "torch.nn.parallel.replicate:": ["_former_parameters"],
    "torch.nn.modules.module:": ["_is_replica"],
    "torch.nn.parallel.data_parallel:": ["_get_all_device_indices"],
    "torch.optim.lr_scheduler:LRScheduler": ["_is_initial"],
    "torch.utils.data:DataLoader": ["_auto_collation", "_get_iterator", "_index_sampler", "_iterator"],
    "torch.utils.data.dataloader:_BaseDataLoaderIter": ["_dataset"],
    "torch.distributed.distributed_c10d:": ["_get_default_store", "_world"],
    "torch.distributed:ProcessGroup": ["_device_types", "_get_backend", "_set_group_name"],
    "torch.distributed:ProcessGroupGloo": ["_get_sequence_number_for_group"],
    "torch.distributed:ProcessGroupGloo._Options": ["_timeout"],
    "torch.distributed.utils:": ["_to_kwargs"],
    "torch.distributed.tensor:DTensor": ["_local_tensor"],
    "torch.distributed.fsdp._init_utils:": ["_handle", "_inter_node_pg"],
    "torch.distributed.fsdp._flat_param:FlatParameter": ["_param_infos", "_params", "_shapes", "_shard_param_infos"],
}
