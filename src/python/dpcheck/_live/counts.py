"""Where a launcher or a framework holds the number of GPUs, a reference gets its own number."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._torch_names import Hook
from ..virtual_gpu._rebind import around, when_imported
from .run import Run

_LIGHTNING = {
    "lightning.pytorch.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
    "pytorch_lightning.trainer.connectors.accelerator_connector": "_AcceleratorConnector",
    "lightning.fabric.connector": "_Connector",
    "lightning_fabric.connector": "_Connector",
}


def install(run: Run) -> None:
    def launch(original: Callable[..., Any], config: Any, *args: Any, **kwargs: Any) -> Any:
        if run.active and run.settings.reference_ranks:
            config.nproc_per_node = run.settings.reference_ranks
        return original(config, *args, **kwargs)

    def build(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if run.active and run.settings.reference_ranks:
            kwargs.update(devices=run.settings.reference_ranks, num_nodes=1)
        original(*args, **kwargs)

    Hook.LAUNCH.wrap(launch)
    for module, name in _LIGHTNING.items():
        when_imported(module, lambda found, name=name: around(getattr(found, name), "__init__", build))  # type: ignore[misc]
