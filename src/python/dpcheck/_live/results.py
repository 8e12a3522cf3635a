"""Reads a file that the script has written as a table of texts. No pickle is run."""

from __future__ import annotations

import csv
import json
import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from .leaves import dictionaries, leaves

MOST_BYTES = 32 << 20
_MOST_CELLS = 1_000_000
_FEWEST_ROWS = 4
_load = torch.load  # without the hook on it


class Unreadable(Exception):
    pass


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _cells(value: Any) -> list[str]:
    found = [_plain(leaf) for leaf in leaves(_plain(value)).values()]
    return [cell for leaf in found for cell in (_cells(leaf) if isinstance(leaf, list) and leaf else [str(leaf)])]


def _records(value: Any) -> list[Any]:
    """A list is one. A dictionary holds columns, or has a record under each key."""
    if not isinstance(value := _plain(value), Mapping):
        return list(value) if isinstance(value, (list, tuple)) else []
    columns = [records for one in value.values() if len(records := _records(one)) >= _FEWEST_ROWS]
    longest = max(map(len, columns), default=0)
    if longest > len(value):
        return list(zip(*(one for one in columns if len(one) == longest), strict=True))
    return list(value.items()) if len({len(_cells(one)) for one in value.values()}) == 1 else []


def is_checkpoint(value: Any) -> bool:
    keys = (str(key) for dictionary in dictionaries(value) for key in dictionary)
    return isinstance(value, torch.nn.Module) or any(key.endswith(("weight", "param_groups")) for key in keys)


def _read(path: Path) -> list[Any]:
    suffix, numpy = path.suffix.lower(), sys.modules["numpy"]
    if suffix in (".pt", ".pth", ".bin", ".ckpt", ".tar"):
        return _records(_load(path, map_location="cpu", weights_only=True))
    if suffix in (".npy", ".npz"):
        loaded = numpy.load(path, allow_pickle=False)
        return _records(dict(loaded) if suffix == ".npz" else loaded)
    if suffix in (".pkl", ".pickle"):
        raise Unreadable("no pickle is run")
    with open(path, encoding="utf-8-sig", newline="") as file:
        if suffix in (".csv", ".tsv"):
            return list(csv.reader(file, delimiter="," if suffix == ".csv" else "\t"))
        if suffix in (".json", ".jsonl", ".ndjson"):
            text = file.read()
            try:
                return _records(json.loads(text))
            except json.JSONDecodeError:
                return [json.loads(line) for line in text.splitlines() if line.strip()]
        return [re.split(r"[\s,;]+", line.strip()) for line in file if line.strip()]


def read_table(path: str) -> list[list[str]]:
    """Raises `Unreadable`."""
    if os.path.getsize(path) > MOST_BYTES:
        raise Unreadable(f"it has over {MOST_BYTES >> 20} MiB")
    try:
        rows = list(map(_cells, _read(Path(path))))
    except Unreadable:
        raise
    except Exception as error:  # each library has errors of its own
        raise Unreadable(f"it cannot be read as a table ({type(error).__name__})") from error
    if sum(map(len, rows)) > _MOST_CELLS:
        raise Unreadable(f"it has over {_MOST_CELLS:,} values")
    return rows if len(rows) >= _FEWEST_ROWS else []
