"""The engines that launch/wheel has put into the package: one for each minor version of torch, and what all share."""

from __future__ import annotations

import re
import shutil
from pathlib import Path

from .._package import PACKAGE
from .interpreter import Interpreter, Torch

FOLDER = Path(PACKAGE, "_engines")


def _engine_for(torch: Torch) -> Path:
    return FOLDER / "torch-{}.{}".format(*torch.minor)


def misfit(python: Interpreter, torch: Torch) -> str:
    """Why no engine here serves this torch, or nothing."""
    minors = sorted(
        (one.name.removeprefix("torch-") for one in FOLDER.glob("torch-*")), key=lambda one: (len(one), one)
    )
    if not minors:
        return "this dpcheck was installed from source"
    if not re.fullmatch(r"\d+\.\d+\.\d+(\+cpu|\+cu\d+)?", torch.version):
        return f"torch {torch.version} is not one of PyTorch's CPU or CUDA releases"
    if not _engine_for(torch).is_dir():
        return f"this wheel has engines for torch {', '.join(minors)}, and not for {torch.version}"
    # Those keep the library in their prefix. A package manager may link a wheel's files to its cache.
    library = torch.folder / "lib/libtorch_cpu.so"
    if not library.exists() or library.resolve().parent.parent.name != "torch":
        return f"this torch {torch.version} is conda's build or a system's, and not a wheel"
    if not (_engine_for(torch) / f"lib/dpcheck/_native.{python.abi}.so").exists():
        return f"this wheel is not for {python.path}, which is Python {python.version}"
    return ""


def unpack(python: Interpreter, torch: Torch, prefix: Path) -> None:
    """Completes an engine to what `cmake --install` would have left for this torch."""
    for part in (FOLDER / "shared", _engine_for(torch)):
        shutil.copytree(part, prefix, dirs_exist_ok=True)
    engine = prefix / "lib/dpcheck"
    (engine / "libtorch").symlink_to(torch.folder.resolve() / "lib")  # on the libraries' run path
    (engine / "python").mkdir()
    (engine / "python/dpcheck").symlink_to(PACKAGE)
    (engine / "python.txt").write_text(f"{python.path}\n")
    (engine / "versions.txt").write_text(f"{python.version} {torch.release}\n")
    config = prefix / "lib/cmake/dpcheck/dpcheckConfig.cmake"
    text = config.read_text().replace("@DPCHECK_TORCH_DIR@", str(torch.folder))
    config.write_text(text.replace("@DPCHECK_TORCH_VERSION@", torch.release))
