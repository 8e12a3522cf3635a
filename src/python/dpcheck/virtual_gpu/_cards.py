"""For dpcheck's tests, virtual GPUs may answer in place of real cards: see src/virtual_gpu/cards.h."""

from __future__ import annotations

import os

from . import _library


def plays_cards() -> bool:
    """If so, the caller installs virtual GPUs although it was asked for real ones."""
    return "DPCHECK_VIRTUAL_CARDS" in os.environ and _library.library().dpcheck_virtual_gpu_play_cards() > 0
