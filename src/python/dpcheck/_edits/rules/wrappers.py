"""How the model is wrapped, and what is called through the wrapper."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .. import idioms
from ..fault import Fault, rule
from ..patch import Patch, quoted
from ..source import (
    argument,
    assignments,
    callee,
    calls_among,
    enclosing,
    find,
    head,
    keyword,
    parameters,
    parent,
    receiver,
    scope,
    statement,
    text,
)

_DDP = "DistributedDataParallel"
_WRAPPER_METHODS = ("parameters", "train", "eval", "zero_grad", "to", "cuda")
# By DDP's argument, what Trainer calls it.
_TRAINER_ARGUMENTS = {
    "find_unused_parameters": "ddp_find_unused_parameters",
    "broadcast_buffers": "ddp_broadcast_buffers",
}


def _with_setting(fault: Fault, name: str, value: str) -> Iterator[Patch]:
    title = f"give DDP `{name}={value}`"
    for call in (*fault.wrappers(_DDP), *fault.calls("DDPStrategy", "DistributedDataParallelKwargs")):
        yield Patch(title).set_keyword(call, name, value)
    for call in fault.everywhere(ast.Call):
        is_trainers = callee(call).endswith(("TrainingArguments", "SFTConfig"))
        if is_trainers and name in _TRAINER_ARGUMENTS:
            yield Patch(title).set_keyword(call, _TRAINER_ARGUMENTS[name], value)
        strategy = keyword(call, "strategy")
        if strategy and getattr(strategy.value, "value", "") == "ddp" and name == "find_unused_parameters":
            yield Patch(title).replace(strategy.value, quoted(call, "ddp_find_unused_parameters_true"))
    functions = (
        {one.name: one for one in fault.main.tree.body if isinstance(one, ast.FunctionDef)} if fault.main else {}
    )
    if not fault.is_script and "wrap" not in functions and (model := functions.get("model")):
        patch = Patch(title)
        layers, axis = patch.name(model, "torch.nn"), ", dim=batch_dim" * bool(assignments(parent(model), "batch_dim"))
        yield patch.insert_after(
            model,
            "",
            "",
            "def wrap(model, strategy, devices):",
            f"\tif strategy == {quoted(model, 'dp')}:",
            f"\t\treturn {layers}.DataParallel(model, devices{axis})",
            f"\treturn {layers}.parallel.DistributedDataParallel(model, devices, {name}={value})",
        )


@rule("unused-parameter")
def no_reentry(fault: Fault) -> Iterator[Patch]:
    patch = Patch("checkpoint with `use_reentrant=False`")
    for call in fault.calls_here("checkpoint", "checkpoint_sequential"):
        if not fault.flow.callees(call):
            patch.set_keyword(call, "use_reentrant", "False")
    for table in (one for one in fault.here if isinstance(one, ast.Dict)):
        for key, value in zip(table.keys, table.values, strict=True):
            if getattr(key, "value", "") == "use_reentrant":
                patch.replace(value, "False")
    for call in fault.calls_here():
        turns_on = callee(call) == "gradient_checkpointing_enable" or keyword(call, "gradient_checkpointing")
        if turns_on and "use_reentrant" not in text(call):
            patch.add_argument(call, f"gradient_checkpointing_kwargs={{{quoted(call, 'use_reentrant')}: False}}")
    yield patch


@rule("unused-parameter")
def find_unused(fault: Fault) -> Iterator[Patch]:
    yield from _with_setting(fault, "find_unused_parameters", "True")
    yield from _with_setting(fault, "static_graph", "True")


@rule("buffer-broadcast")
def same_order(fault: Fault) -> Iterator[Patch]:
    models = filter(None, (argument(one, 0, "module") for one in fault.wrappers(_DDP)))
    built = [one for model in models for one in fault.flow.parts(model)]
    registered = calls_among(built, "register_buffer") or fault.calls("register_buffer")
    loops = dict.fromkeys(filter(None, (enclosing(call, ast.For) for call in registered)))
    sets = [
        loop.iter
        for loop in loops
        if any(
            isinstance(one, (ast.Set, ast.SetComp)) or callee(one) in ("set", "frozenset")
            for one in fault.flow.origins(loop.iter)
        )
    ]
    for group in fault.choices(sets):
        patch = Patch("register the buffers in sorted order, since a set has another in each process")
        for items in group:
            patch.surround(items, "sorted(", ")")
        yield patch


@rule("buffer-broadcast")
def keep_buffers(fault: Fault) -> Iterator[Patch]:
    if not any(patch.apply() for patch in same_order(fault)):  # which this would only hide
        yield from _with_setting(fault, "broadcast_buffers", "False")


@rule("rows-interact")
def synchronise_norms(fault: Fault) -> Iterator[Patch]:
    if not fault.has_ranks or fault.subject in ("matmul", "mm", "cross_entropy_loss"):
        return
    title = "convert the model's BatchNorm layers to SyncBatchNorm"
    models = [argument(call, 0, "module") for call in fault.wrappers(_DDP)]
    for function in fault.main.tree.body if fault.main and not models and not fault.is_script else ():
        models += [one.value for one in find(function, ast.Return) if getattr(function, "name", "") == "model"]
    for model in filter(None, models):
        patch = Patch(title)
        convert = f"{patch.name(model, 'torch.nn')}.SyncBatchNorm.convert_sync_batchnorm("
        if isinstance(model, ast.Name) and isinstance(statement(model), ast.Assign):
            yield patch.insert_before(model, f"{model.id} = {convert}{model.id})")
        else:
            yield patch.surround(model, convert, ")")
    for call in fault.calls("Trainer") if not models else ():
        if keyword(call, "strategy") or keyword(call, "devices"):
            yield Patch(title).set_keyword(call, "sync_batchnorm", "True")


@rule("ranks-out-of-sync", "wrapper-bypassed")
def call_the_wrapper(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    if idioms.rank_guard(place):
        return  # DDP's forward may wait for the other ranks
    patch = Patch("call the wrapped model, and not the module inside it")
    for one in (one for one in head(place) if isinstance(one, ast.Attribute)):
        above = parent(one)
        is_forward, is_called = getattr(above, "attr", "") == "forward", getattr(above, "func", None) is one
        if text(one.value) != "self":
            if one.attr == "module" and (is_forward or is_called):
                patch.replace(above if is_forward else one, text(one.value))
        elif one.attr in parameters(scope(place)) and (
            is_called or (one.attr == "model" and isinstance(above, (ast.Call, ast.keyword)))
        ):
            patch.replace(one, one.attr)
    for wrap in fault.calls(_DDP, "DataParallel"):
        inner, target = argument(wrap, 0, "module"), getattr(statement(wrap), "targets", [None])[0]
        if inner is None or target is None or scope(wrap) is not scope(place) or wrap.lineno >= place.lineno:
            continue
        names = {text(one) for one in find(inner, ast.Name) if one in fault.flow.origins(inner)}
        for call in calls_among(head(place)):
            if text(call.func) in names:
                patch.replace(call.func, text(target))
    yield patch


@rule("ranks-out-of-sync")
def wrap_the_other_module(fault: Fault) -> Iterator[Patch]:
    owner, wrappers = enclosing(fault.places[0], ast.ClassDef), fault.calls(_DDP)
    wrapped = {one for wrap in wrappers for one in fault.flow.origins(wrap)}
    for call in (one for one in (fault.calls(owner.name) if owner else ()) if one not in wrapped):
        own = statement(call)
        if not isinstance(own, ast.Assign) or not isinstance(own.targets[0], ast.Name):
            continue
        # The wrapper has none of the module's attributes, and other keys in its state.
        readers = [one for one in fault.everywhere(ast.Attribute) if call in fault.flow.origins(one.value)]
        if any(one.attr not in _WRAPPER_METHODS for one in readers):
            continue
        for wrap in [one for one in wrappers if scope(one) is scope(own)][:1]:
            name, settings = text(own.targets[0]), [text(one) for one in (*wrap.args[1:], *wrap.keywords)]
            patch = Patch(f"wrap `{name}` in DDP too, so that its gradients are averaged")
            yield patch.insert_after(own, f"{name} = {text(wrap.func)}({', '.join([name, *settings])})")


@rule("ranks-out-of-sync")
def wrap_again(fault: Fault) -> Iterator[Patch]:
    for wrap in fault.calls(_DDP):
        name = next(map(text, getattr(statement(wrap), "targets", ())), "")
        if name not in map(text, head(fault.places[0])):
            continue
        moves = [
            one
            for one in fault.calls("cuda", "to")
            if text(one.func).rpartition(".")[0] == name and scope(one) is scope(wrap)
        ]
        for back in [one for one in moves if one.lineno >= fault.places[0].lineno > wrap.lineno][:1]:
            settings = [text(one) for one in (*wrap.args[1:], *wrap.keywords)]
            patch = Patch("wrap the model again after it has been moved")
            patch.is_unsafe = not idioms.on_every_rank(fault, back)
            yield patch.insert_after(back, f"{name} = {text(wrap.func)}({', '.join([f'{name}.module', *settings])})")


@rule("update-mismatch")
def step_schedule_once(fault: Fault) -> Iterator[Patch]:
    flow, title = fault.flow, "step the scheduler once an update, and not once for each process"
    stepped = list(filter(None, map(receiver, fault.calls_here("step"))))
    schedulers = [one for call in fault.calls("prepare") for one in call.args if "sched" in text(one).lower()]
    for call in dict.fromkeys(made for one in stepped for made in flow.made_by(one, "prepare")):
        if len(call.args) == 1:
            targets = [*map(text, getattr(parent(call), "targets", ()))]
            yield (
                Patch(title).remove(call)
                if targets == [text(call.args[0])]
                else Patch(title).replace(call, text(call.args[0]))
            )
        elif len(schedulers) <= 1 and receiver(call):  # the setting holds for all of them
            for accelerator in (flow.made_by(receiver(call), "Accelerator") or fault.calls("Accelerator"))[:1]:
                yield Patch(title).set_keyword(accelerator, "step_scheduler_with_optimizer", "False")


@rule("update-mismatch")
def clip_through_fsdp(fault: Fault) -> Iterator[Patch]:
    patch = Patch("clip with FSDP's own method, which takes the norm of the whole gradient")
    for call in fault.calls_here("clip_grad_norm_") if fault.calls("FullyShardedDataParallel") else ():
        model = receiver(call.args[0]) if call.args and callee(call.args[0]) == "parameters" else None
        kinds = fault.flow.constructors(model) if model else []
        if model and (not kinds or "FullyShardedDataParallel" in kinds):
            rest = ", ".join(text(one) for one in (*call.args[1:], *call.keywords))
            patch.replace(call, f"{text(model)}.clip_grad_norm_({rest})")
    yield patch
