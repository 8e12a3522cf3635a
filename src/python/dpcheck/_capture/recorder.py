"""Notes calls and backward passes. It only looks: the script computes what it would alone."""

from __future__ import annotations

import contextlib
import functools
import json
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from .._adapter import frames
from .._adapter.values import Call
from .._live.leaves import leaves, tensors
from .._live.run import Run, here, site
from .._schema import ModelUseEntry, UncopiedEntry
from . import graph, snapshot
from .methods import Methods
from .models import Models
from .watched import Watched

_EVALUATIONS = 2  # of each model between two steps
_EVALUATIONS_FOR_NEW_LINES = 8  # as when a decoder's first step follows a loss and an encoding
_STEPS_OF_RANKS = 3
_STEPS_SCANNED = 2  # times those that are checked


def _autocast() -> str | None:
    kinds = [kind for kind in ("cuda", "cpu") if torch.is_autocast_enabled(kind)]
    return str(torch.get_autocast_dtype(kinds[0])).removeprefix("torch.") if kinds else None


def _kind_of(call: Call) -> list[str]:
    """What may send a call another way through the model. A list of words, one for each row, does not."""
    choices = [repr(one) for one in (*call.args, *call.kwargs.values()) if isinstance(one, (str, bool, type(None)))]
    return sorted({*choices, *call.kwargs, *(f"{one.dim()}{one.dtype}" for one in tensors(call).values())})


class Recorder:
    def __init__(self, run: Run) -> None:
        self.run, self.journal = run, run.journal
        self.methods = Methods(self.call)
        self.models = Models(run.journal, self.methods, run.settings.entry)
        self.running: Watched | None = None
        self.busy = False  # not for each thread, since replicas and backward run in threads of their own
        self.replica_outputs: list[Any] = []
        self._callers: list[Watched] = []  # by the call's number

    def _is_aside(self) -> bool:
        in_backward = torch._C._current_graph_task_id() != -1
        is_skipped = self.run.repeats_batch or (self.run.skipping and torch.is_grad_enabled())
        return self.busy or in_backward or is_skipped or not self.run.active or not self.is_wanted

    @property
    def is_wanted(self) -> bool:
        """Ranks are checked live, so their calls serve only --save-scenario."""
        return self.run.world == 1 or (self.run.rank == 0 and self.run.settings.constructors)

    def _write(self, value: Any, parts: dict[int, str] | None = None) -> str:
        name, file = self.journal.new_file()
        with file:
            try:
                snapshot.dump(value, file, parts)
            except Exception as error:  # the script must go on, and the replay will say that this is missing
                self.run.note(UncopiedEntry(text=f"a value that cannot be copied ({type(error).__name__}: {error})"))
        return name

    def _note_raised(self, models: list[Watched]) -> None:
        self.journal.note_for_replay("raised")
        self.run.note(ModelUseEntry(ids=[model.name for model in models], raised=True))

    @contextlib.contextmanager
    def _inside(self, models: list[Watched]) -> Iterator[None]:
        self.busy = True
        try:
            yield
        except Exception:
            self._note_raised(models)
            raise
        finally:
            self.busy, self.running = False, None

    def _wants(self, model: Watched, training: bool, kind: Callable[[], str]) -> bool:
        """The first calls, and later ones of a new kind. Ranks are compared live, so few of theirs are needed."""
        steps = self.run.settings.steps
        model.evaluations = 0 if training else model.evaluations + 1
        if model.evaluations > (_EVALUATIONS if model.backwards else steps):
            is_near = model.evaluations <= _EVALUATIONS_FOR_NEW_LINES and model.kind != "ddp"
            return is_near and repr(here()) not in model.lines
        if model.kind == "ddp":
            return model.backwards < min(steps, _STEPS_OF_RANKS)
        return kind() not in model.kinds or model.backwards < _STEPS_SCANNED * steps

    def call(self, called: nn.Module, method: str, proceed: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        if self._is_aside() or (self.run.skipping and self.run.in_call) or torch._C._get_tracing_state():
            return proceed()
        if (found := self.models.find(called, method)) is None:
            return proceed()
        model, direct = found
        training = torch.is_grad_enabled()
        target = method or model.entry or "forward"
        call = Call.of(getattr(model.module if direct is None else called, target), args, kwargs)
        kind = functools.cache(lambda: repr([here(), _kind_of(call), model.choices(), training, model.module.training]))
        if noted := self._wants(model, training, kind):
            model.kinds.add(kind())
            model.lines.add(repr(here()))
        inputs = graph.edges(leaves(call).values()) if training else []
        number = self._note_call(model, direct, call) if noted else -1
        with self._inside([model]):
            self.running = model
            try:
                output = proceed()
            except Exception:
                if not noted:
                    self._note_call(model, direct, call)
                raise
            finally:
                replicas, self.replica_outputs = self.replica_outputs, []
                if noted:
                    model.mark()
        if noted:
            graph.tag(number, tensors(output), inputs)
            self.journal.note_for_replay("returned", call=number, copies=_copies(model, call, replicas))
        return output

    def _note_call(self, model: Watched, direct: str | None, call: Call, caller: list[Any] | None = None) -> int:
        changes = model.changes()
        training = torch.is_grad_enabled()
        self._callers.append(model)
        self.run.note(ModelUseEntry(ids=[model.name], called=True))
        self.journal.note_for_replay(
            "call",
            model=model.name,
            call=len(self._callers) - 1,
            direct=direct,
            site=caller or here(),
            arguments=self._write(call),
            devices={path: one.device.index for path, one in tensors(call).items() if one.is_cuda},
            changes=self._write(changes, model.parts(changes)) if changes else None,
            switched=json.dumps(model.switched()),  # as text, since it may hold NaN, which JSON lacks
            kind=_kind_of(call),
            evaluating=[path for path, part in model.module.named_modules() if not part.training],
            frozen=[name for name, one in model.module.named_parameters() if not one.requires_grad],
            gradients=training,
            autocast=_autocast(),
        )
        return len(self._callers) - 1

    def note_fatal(self, error: BaseException) -> None:
        """A script that dies in the first call of a method makes no second one."""
        missed = self.methods.missed
        if missed is None or all(frame is not missed.frame for frame, _ in traceback.walk_tb(error.__traceback__)):
            return
        name = missed.frame.f_code.co_name
        with torch.set_grad_enabled(missed.training), contextlib.suppress(Exception):
            if (found := self.models.find(missed.module, "" if name == "forward" else name)) is not None:
                stack = list(traceback.walk_tb(error.__traceback__))
                caller = frames.choose(stack[: [frame for frame, _ in stack].index(missed.frame)][::-1])
                call = Call.of(getattr(missed.module, name), missed.args, missed.kwargs)
                self._note_call(*found, call, site(caller))
                self._note_raised([found[0]])

    def backward(self, roots: list[Any], proceed: Callable[[], Any]) -> Any:
        self.methods.note_backward()
        if self._is_aside():
            if self.running is not None and torch._C._current_graph_task_id() == -1:
                self._count_backward([self.running])  # the model's own method calls it
            return proceed()
        reached, outside = graph.trace(roots)
        used: dict[int, list[str]] = {}
        for _, output in reached:
            used.setdefault(output.call, []).append(output.path)
        if not used:
            return proceed()
        ids = set(map(id, outside))
        direct = {
            model.name: [name for name, one in model.module.named_parameters() if id(one) in ids]
            for model in self.models.all()
        }
        models = list(dict.fromkeys(self._callers[call] for call in used))
        self._count_backward(models)
        self.run.note(ModelUseEntry(ids=[one.name for one in models], trained=True))
        self.journal.note_for_replay(
            "backward", models=[one.name for one in models], used=used, outside=direct, site=here()
        )

        arrived: dict[tuple[int, str], torch.Tensor] = {}

        def keep(output: graph.Output, gradients: Any) -> None:
            if output.index is not None and gradients[output.index] is not None:
                arrived[output.call, output.path] = gradients[output.index].detach().to("cpu", copy=True)

        hooks = [node.register_prehook(functools.partial(keep, output)) for node, output in reached]
        try:
            with self._inside(models):
                return proceed()
        finally:
            for hook in hooks:
                hook.remove()
            self.journal.note_for_replay("gradients", file=self._write(arrived))

    def _count_backward(self, models: list[Watched]) -> None:
        for model in models:
            model.backwards += 1


def _copies(model: Watched, call: Call, replicas: list[Any]) -> dict[str, list[int]]:
    """The outputs of which each replica returns one whole, such as a loss, with their shape."""
    if len(replicas) < 2:
        return {}
    axis = model.wrapper.dim
    rows = next((one.size(axis) for one in tensors(call).values() if one.dim() > axis), 1)
    shard = max(1, -(-rows // len(model.wrapper.device_ids)))
    first, last = tensors(replicas[0]), tensors(replicas[-1])
    return {
        path: list(one.shape)
        for path, one in first.items()
        if path in last and one.shape == last[path].shape and (one.dim() <= axis or one.size(axis) % shard != 0)
    }
