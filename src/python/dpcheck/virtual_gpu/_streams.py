"""torch.cuda's streams and events, over the device-independent ones that LibTorch builds from our device guard."""

from __future__ import annotations

from typing import Any, NoReturn

import torch

from . import _devices
from ._library import refuse

CUDA = 1  # c10::DeviceType::CUDA


class Stream(torch.Stream):
    priority = 0

    def __new__(cls, device: torch.device | str | int | None = None, priority: int = 0, **identity: int) -> Any:
        create: Any = super().__new__
        if identity:
            return create(cls, **identity)
        stream = create(cls, torch.device("cuda", _devices.index_of(device)))
        stream.priority = priority
        return stream

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    def record_event(self, event: Any = None) -> Any:
        event = Event() if event is None else event
        event.record(self)
        return event

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event(torch.Event):
    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> Any:
        create: Any = super().__new__
        return create(cls, "cuda", enable_timing=enable_timing)

    def __init__(self, enable_timing: bool = False, *_: Any, **__: Any) -> None:
        # torch.Event measures the time only to an event of exactly its own class.
        self._timer = torch.Event("cuda", enable_timing=enable_timing)

    def record(self, stream: torch.Stream | None = None) -> None:
        stream = torch.cuda.current_stream() if stream is None else stream
        super().record(stream)
        self._timer.record(stream)

    def elapsed_time(self, end_event: torch.Event) -> float:
        return self._timer.elapsed_time(end_event._timer if isinstance(end_event, Event) else end_event)

    def wait(self, stream: torch.Stream | None = None) -> None:
        super().wait(torch.cuda.current_stream() if stream is None else stream)

    def ipc_handle(self) -> NoReturn:
        refuse("CUDA events shared between processes")


def current_identity(index: int) -> tuple[int, int, int]:
    stream = torch.accelerator.current_stream(_devices.index_of(index))
    return stream.stream_id, stream.device_index, CUDA


def default_identity(index: int) -> tuple[int, int, int]:
    return 0, _devices.index_of(index), CUDA


def select(**identity: int) -> None:
    torch.accelerator.set_stream(Stream(None, 0, **identity))
