"""Trackers keep their runs in local files, and the hub downloads in Python, where the fence sees the method."""

from __future__ import annotations

import os
import pathlib
import tempfile
import traceback
from collections.abc import Callable
from typing import Any

from ..virtual_gpu._rebind import around, assign, when_imported
from . import tracer

_TRACKERS = ("wandb", "mlflow", "comet_ml", "neptune", "clearml", "swanlab")
_VARIABLES = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "offline",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_XET": "1",
    "HF_HUB_ENABLE_HF_TRANSFER": "0",
}


def _adapt_hub(constants: Any) -> None:
    assign(constants, HF_HUB_DISABLE_XET=True, HF_HUB_ENABLE_HF_TRANSFER=False)


# An argument, or a variable that the script sets itself, would override the variables above.
def _adapt_wandb(wandb: Any) -> None:
    def start(original: Callable[..., Any], *args: Any, mode: str | None = None, **kwargs: Any) -> Any:
        return original(*args, mode=mode if mode == "disabled" else "offline", **kwargs)

    if hasattr(wandb, "init"):  # a folder of its runs has the same name
        around(wandb, "init", start)


def _adapt_comet(comet: Any) -> None:
    if not hasattr(comet, "OfflineExperiment"):
        return

    def start(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return original(*args[:4], **kwargs | {"online": False})

    class Experiment(comet.OfflineExperiment):  # type: ignore[misc]
        def __init__(self, api_key: str | None = None, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)

    comet.Experiment = Experiment
    if hasattr(comet, "start"):
        around(comet, "start", start)


def _adapt_mlflow(stores: Any) -> None:
    folder = pathlib.Path(tempfile.gettempdir(), "dpcheck-mlruns").as_uri()

    def resolve(original: Callable[..., str], *args: Any, **kwargs: Any) -> str:
        uri = original(*args, **kwargs)
        is_local = "://" not in uri or uri.startswith(("file:", "sqlite:"))
        return uri if is_local and not uri.startswith("databricks") else folder

    around(stores, "_resolve_tracking_uri", resolve)


def take_blame(error: BaseException) -> bool:
    """Lists a refusal if a tracker has raised it, as one does that is asked for an artifact while it is offline."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
    innermost = [name for name in modules if not name.startswith("dpcheck")][-1:]
    return any(
        tracer.ask("offline", name) for name in _TRACKERS if name in (one.partition(".")[0] for one in innermost)
    )


def install() -> None:
    has_disabled_wandb = os.getenv("WANDB_MODE") == "disabled"
    os.environ.update(_VARIABLES, **{"WANDB_MODE": "disabled"} if has_disabled_wandb else {})
    when_imported("huggingface_hub.constants", _adapt_hub)
    when_imported("comet_ml", _adapt_comet)
    when_imported("mlflow.tracking._tracking_service.utils", _adapt_mlflow)
    if not has_disabled_wandb:
        when_imported("wandb", _adapt_wandb)
