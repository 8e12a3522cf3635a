"""How the model is wrapped, and what is called through the wrapper."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ..fault import Fault, rule
from ..patch import Patch, quoted
from ..source import argument, assignments, callee, enclosing, find, keyword, parameters, parent, scope, statement, text

# By DDP's argument, what Trainer calls it.
_TRAINER_ARGUMENTS = {
    "find_unused_parameters": "ddp_find_unused_parameters",
    "broadcast_buffers": "ddp_broadcast_buffers",
}


def _with_setting(fault: Fault, name: str, value: str) -> Patch:
    patch = Patch(f"give DDP `{name}={value}`")
    for call in fault.calls("DistributedDataParallel", "DDPStrategy", "DistributedDataParallelKwargs"):
        patch.set_keyword(call, name, value)
    for call in fault.everywhere(ast.Call):
        is_trainers = callee(call).endswith(("TrainingArguments", "SFTConfig"))
        if is_trainers and name in _TRAINER_ARGUMENTS:
            patch.set_keyword(call, _TRAINER_ARGUMENTS[name], value)
        strategy = keyword(call, "strategy")
        if strategy and getattr(strategy.value, "value", "") == "ddp" and name == "find_unused_parameters":
            patch.replace(strategy.value, quoted(call, "ddp_find_unused_parameters_true"))
    functions = (
        {one.name: one for one in fault.main.tree.body if isinstance(one, ast.FunctionDef)} if fault.main else {}
    )
    if not fault.is_script and "wrap" not in functions and (model := functions.get("model")):
        layers, axis = patch.name(model, "torch.nn"), ", dim=batch_dim" * bool(assignments(parent(model), "batch_dim"))
        patch.insert_after(
            model,
            "",
            "",
            "def wrap(model, strategy, devices):",
            f"\tif strategy == {quoted(model, 'dp')}:",
            f"\t\treturn {layers}.DataParallel(model, devices{axis})",
            f"\treturn {layers}.parallel.DistributedDataParallel(model, devices, {name}={value})",
        )
    return patch


@rule("unused-parameter")
def no_reentry(fault: Fault) -> Iterator[Patch]:
    patch = Patch("checkpoint with `use_reentrant=False`")
    for call in fault.calls_here("checkpoint", "checkpoint_sequential"):
        patch.set_keyword(call, "use_reentrant", "False")
    for table in (one for place in fault.places for one in find(place, ast.Dict)):
        for key, value in zip(table.keys, table.values, strict=True):
            if getattr(key, "value", "") == "use_reentrant":
                patch.replace(value, "False")
    for call in (one for place in fault.places for one in find(place, ast.Call)):
        turns_on = callee(call) == "gradient_checkpointing_enable" or keyword(call, "gradient_checkpointing")
        if turns_on and "use_reentrant" not in text(call):
            patch.add_argument(call, f"gradient_checkpointing_kwargs={{{quoted(call, 'use_reentrant')}: False}}")
    yield patch


@rule("unused-parameter")
def find_unused(fault: Fault) -> Iterator[Patch]:
    yield _with_setting(fault, "find_unused_parameters", "True")
    yield _with_setting(fault, "static_graph", "True")


@rule("buffer-broadcast")
def same_order(fault: Fault) -> Iterator[Patch]:
    patch = Patch("register the buffers in sorted order, since a set has another in each process")
    for call in fault.calls("register_buffer"):
        if loop := enclosing(call, ast.For):
            items = fault.definition(loop.iter) if isinstance(loop.iter, ast.Name) else loop.iter
            if isinstance(items, (ast.Set, ast.SetComp)) or callee(items) in ("set", "frozenset"):
                patch.surround(loop.iter, "sorted(", ")")
    yield patch


@rule("buffer-broadcast")
def keep_buffers(fault: Fault) -> Iterator[Patch]:
    if not any(patch.apply() for patch in same_order(fault)):  # which this would only hide
        yield _with_setting(fault, "broadcast_buffers", "False")


@rule("rows-interact")
def synchronise_norms(fault: Fault) -> Iterator[Patch]:
    if not fault.has_ranks or fault.subject in ("matmul", "mm", "cross_entropy_loss"):
        return
    patch = Patch("convert the model's BatchNorm layers to SyncBatchNorm")
    models = [argument(call, 0, "module") for call in fault.calls("DistributedDataParallel")]
    for function in fault.everywhere(ast.FunctionDef) if not models and not fault.is_script else ():
        models += [one.value for one in find(function, ast.Return) if function.name == "model"]
    for model in filter(None, models):
        convert = f"{patch.name(model, 'torch.nn')}.SyncBatchNorm.convert_sync_batchnorm("
        if isinstance(model, ast.Name) and isinstance(statement(model), ast.Assign):
            patch.insert_before(model, f"{model.id} = {convert}{model.id})")
        else:
            patch.surround(model, convert, ")")
    for call in fault.calls("Trainer") if not models else ():
        if keyword(call, "strategy") or keyword(call, "devices"):
            patch.set_keyword(call, "sync_batchnorm", "True")
    yield patch


@rule("ranks-out-of-sync", "wrapper-bypassed")
def call_the_wrapper(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    patch = Patch("call the wrapped model, and not the module inside it")
    for one in find(place, ast.Attribute):
        above = parent(one)
        is_forward = getattr(above, "attr", "") == "forward"
        if one.attr == "module" and (is_forward or getattr(above, "func", None) is one):
            patch.replace(above if is_forward else one, text(one.value))
        elif (
            text(one.value) == "self" and one.attr in parameters(scope(place)) and not isinstance(above, ast.Attribute)
        ):
            patch.replace(one, one.attr)
    for wrap in fault.calls("DistributedDataParallel", "DataParallel"):
        inner, target = argument(wrap, 0, "module"), getattr(statement(wrap), "targets", [None])[0]
        bare = next(iter(find(inner, ast.Name)), None)
        if bare is None or target is None or scope(wrap) is not scope(place):
            continue
        for call in find(place, ast.Call):
            if text(call.func) == text(bare):
                patch.replace(call.func, text(target))
    yield patch


@rule("ranks-out-of-sync")
def wrap_the_other_module(fault: Fault) -> Iterator[Patch]:
    owner = enclosing(fault.places[0], ast.ClassDef)
    made = fault.calls(owner.name) if owner else []
    for call, wrap in zip(made, fault.calls("DistributedDataParallel"), strict=False):
        own = statement(call)
        if (
            isinstance(own, ast.Assign)
            and isinstance(own.targets[0], ast.Name)
            and scope(own) is scope(wrap)
            and own is not statement(wrap)
        ):
            name, settings = text(own.targets[0]), [text(one) for one in (*wrap.args[1:], *wrap.keywords)]
            patch = Patch(f"wrap `{name}` in DDP too, so that its gradients are averaged")
            yield patch.insert_after(own, f"{name} = {text(wrap.func)}({', '.join([name, *settings])})")


@rule("ranks-out-of-sync")
def wrap_again(fault: Fault) -> Iterator[Patch]:
    for wrap in fault.calls("DistributedDataParallel")[:1]:
        name = next(map(text, getattr(statement(wrap), "targets", ())), "")
        moves = [
            one
            for one in fault.calls("cuda", "to")
            if text(one.func).rpartition(".")[0] == name and scope(one) is scope(wrap)
        ]
        for back in [one for one in moves if one.lineno >= fault.places[0].lineno > wrap.lineno][:1]:
            settings = [text(one) for one in (*wrap.args[1:], *wrap.keywords)]
            patch = Patch("wrap the model again after it has been moved")
            yield patch.insert_after(back, f"{name} = {text(wrap.func)}({', '.join([f'{name}.module', *settings])})")


@rule("update-mismatch")
def step_schedule_once(fault: Fault) -> Iterator[Patch]:
    schedulers = {text(call.func.value) for call in fault.calls_here("step") if isinstance(call.func, ast.Attribute)}
    for call in fault.calls("prepare"):
        if schedulers.isdisjoint(map(text, call.args)):
            continue
        patch = Patch("step the scheduler once an update, and not once for each process")
        for accelerator in fault.calls("Accelerator")[:1] if len(call.args) > 1 else ():
            patch.set_keyword(accelerator, "step_scheduler_with_optimizer", "False")
        yield patch.remove(call) if len(call.args) == 1 else patch


@rule("update-mismatch")
def clip_through_fsdp(fault: Fault) -> Iterator[Patch]:
    patch = Patch("clip with FSDP's own method, which takes the norm of the whole gradient")
    for call in fault.calls_here("clip_grad_norm_") if fault.calls("FullyShardedDataParallel") else ():
        if call.args and callee(call.args[0]) == "parameters":
            rest = ", ".join(text(one) for one in (*call.args[1:], *call.keywords))
            patch.replace(call, f"{text(call.args[0].func.value)}.clip_grad_norm_({rest})")
    yield patch
