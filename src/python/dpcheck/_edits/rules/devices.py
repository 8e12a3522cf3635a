"""Tensors that lie on another device, or have another dtype, than the code that uses them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any

from .. import idioms
from ..fault import Fault, rule
from ..patch import Patch, quoted
from ..source import (
    LOOPS,
    ancestors,
    argument,
    assignments,
    callee,
    calls,
    calls_among,
    enclosing,
    find,
    full_name,
    head,
    keyword,
    operand,
    parameters,
    parent,
    receiver,
    scope,
    statement,
    text,
    uses,
)

_STRAYS = ("tensor-left-on-cpu", "tensor-on-other-gpu")
_FACTORIES = (
    "zeros",
    "ones",
    "empty",
    "full",
    "arange",
    "linspace",
    "eye",
    "tensor",
    "as_tensor",
    "rand",
    "randn",
    "randint",
)
_TAKE_INDICES = ("embedding", "Embedding", "EmbeddingBag", "one_hot")
_TAKE_INDICES_LATER = (
    *("cross_entropy", "CrossEntropyLoss", "nll_loss", "NLLLoss"),
    *("gather", "index_select", "index_add", "scatter", "scatter_", "scatter_add", "scatter_add_"),
)
_ON_CPU_ONLY = ("from_numpy", "Tensor", "FloatTensor", "LongTensor")


def _is_torchs(call: Any, names: tuple[str, ...]) -> bool:
    return full_name(call.func) in (f"torch.{name}" for name in names)


def _is_fixed(device: ast.AST) -> bool:
    """It comes from no tensor, and from no argument."""
    names = {one.id for one in find(device, ast.Name)}
    from_tensor = isinstance(device, ast.Attribute) and device.attr == "device" and text(device.value) != "self"
    return not from_tensor and names.isdisjoint(parameters(scope(device)))


def _is_move(call: Any) -> bool:
    """To a fixed device."""
    if callee(call) == "to" and len(call.args) == 1 and not keyword(call, "dtype"):
        is_dtype = re.search(r"dtype|torch\.(b?float|half|double|long|u?int|bool)", text(call.args[0]))
        return receiver(call) is not None and not is_dtype and _is_fixed(call.args[0])
    return callee(call) == "cuda" and receiver(call) is not None


def _needs_cpu(use: ast.AST) -> bool:
    above = parent(parent(use)) if isinstance(parent(use), ast.keyword) else parent(use)
    if callee(above) == "pack_padded_sequence":
        return argument(above, 1, "lengths") is use
    is_numpys = isinstance(above, ast.Call) and full_name(above.func).startswith("numpy.")
    return is_numpys or getattr(above, "attr", "") == "numpy"


def _variables_at(place: Any, first: str) -> list[str]:
    function = scope(place)
    local = {
        *parameters(function),
        *(one.id for one in find(function, ast.Name) if isinstance(one.ctx, ast.Store) and one.lineno < place.lineno),
    }
    used = [
        one.id
        for one in head(place)
        if getattr(one, "id", "") in local and getattr(parent(one), "func", None) is not one
    ]
    return sorted(dict.fromkeys(used), key=lambda name: name != first)


@rule("lengths-on-gpu")
def lengths_to_cpu(fault: Fault) -> Iterator[Patch]:
    patch = Patch("call `.cpu()` on the lengths inside forward, since the wrapper moves them to the GPU")
    for call in fault.calls_here("pack_padded_sequence"):
        if (lengths := argument(call, 1, "lengths")) is not None and callee(lengths) != "cpu":
            patch.append(lengths, ".cpu()")
    for tensor in filter(None, map(receiver, fault.calls_here("numpy"))):
        patch.append(tensor, ".cpu()")
    for name in head(fault.places[0]):
        if text(name) == fault.subject and full_name(getattr(parent(name), "func", name)).startswith("numpy."):
            patch.append(name, ".cpu()")
    yield patch


@rule(*_STRAYS)
def load_to_own_device(fault: Fault) -> Iterator[Patch]:
    patch = Patch("give `torch.load` a `map_location`")
    for call in calls_among(head(fault.places[0]), "load"):
        if full_name(call.func) == "torch.load" and argument(call, 1, "map_location") is None:
            patch.add_argument(call, f"map_location={quoted(call, 'cpu')}")
    yield patch


@rule("tensor-on-other-gpu")
def set_device(fault: Fault) -> Iterator[Patch]:
    choices = fault.calls("set_device")
    # A script that counts out its GPUs, as for two to a rank, does not mean the one with the rank's number.
    chosen = [one for call in choices for one in fault.flow.feeding(*call.args)]
    if not fault.has_ranks or any(isinstance(getattr(one, "op", None), (ast.Mult, ast.Add)) for one in chosen):
        return
    for start in fault.calls("init_process_group")[:1]:
        patch = Patch("make the rank's own GPU the current one, before anything uses a GPU")
        if not choices or choices[0].lineno > fault.places[0].lineno:
            yield patch.insert_after(
                start, f"{patch.name(start, 'torch.cuda')}.set_device({idioms.local_rank(patch, start)})"
            )


@rule(*_STRAYS)
def attribute_to_buffer(fault: Fault) -> Iterator[Patch]:
    found, subject = {}, fault.subject.rpartition(".")[2]
    for use in (one for one in fault.here if isinstance(one, ast.Attribute) and text(one.value) == "self"):
        readers = [one for one in fault.everywhere(ast.Attribute) if one.attr == use.attr]
        for given in assignments(enclosing(use, ast.ClassDef), text(use)) if not any(map(_needs_cpu, readers)) else ():
            makes_tensor = any(_is_torchs(call, (*_FACTORIES, *_ON_CPU_ONLY)) for call in find(given.value, ast.Call))
            is_meant = makes_tensor or use.attr == subject
            if is_meant and scope(given).name == "__init__" and callee(given.value) != "Parameter":
                found[given] = use.attr
    blamed = [one for one, name in found.items() if one in fault.places or name == subject]
    for group in [blamed] if blamed else fault.choices(list(found)):
        patch = Patch("register the tensor as a buffer, so that it moves with the model")
        for given in group:
            value = receiver(given.value) if _is_move(given.value) else given.value
            patch.replace(
                given, f"self.register_buffer({quoted(given, found[given])}, {text(value)}, persistent=False)"
            )
        yield patch


def _is_misplaced(call: Any) -> bool:
    """It makes a tensor on a fixed device, or moves one there, and nothing around it moves that tensor on."""
    if any(
        callee(one) in ("cuda", "to", "type_as") and receiver(one) in (call, *ancestors(call))
        for one in ancestors(call)
    ):
        return False
    given = keyword(call, "device")
    is_made = _is_torchs(call, _FACTORIES) and (given is None or _is_fixed(given.value))
    return is_made or _is_move(call) or _is_torchs(call, _ON_CPU_ONLY)


@rule(*_STRAYS)
def make_on_input_device(fault: Fault) -> Iterator[Patch]:
    found = []
    for call in filter(_is_misplaced, calls_among(fault.feeding)):
        method = scope(call)
        if not isinstance(parent(method), ast.ClassDef) or method.name == "__init__" or not idioms.own_device(method):
            continue
        is_of_layer = isinstance(parent(call), ast.Expr)
        if not is_of_layer and not any(
            call in fault.flow.origins(one) for one in find(method, ast.expr) if _needs_cpu(one)
        ):
            found.append(call)
    for group in fault.choices(found):
        patch = Patch("make the tensor on the device of the replica's own input")
        for call in group:
            device = idioms.own_device(call)
            if _is_move(call):
                patch.replace(call, f"{operand(receiver(call))}.to({device})")
            elif _is_torchs(call, _FACTORIES):
                patch.set_keyword(call, "device", device)
            else:
                patch.append(call, f".to({device})")
        yield patch


@rule("tensor-on-other-gpu")
def unbind_method(fault: Fault) -> Iterator[Patch]:
    owner = enclosing(fault.places[0], ast.ClassDef)
    methods = {f"self.{one.name}" for one in find(owner, ast.FunctionDef)}
    for name in dict.fromkeys(text(one.targets[0]) for one in find(owner, ast.Assign)):
        stored = [one.value for one in assignments(owner, name)]
        values = [part for one in stored for part in ([one.body, one.orelse] if isinstance(one, ast.IfExp) else [one])]
        if not name.startswith("self.") or not values or not methods.issuperset(map(text, values)):
            continue
        # Every reader must be a call that can be given its `self`.
        own = [one for one in find(owner, ast.Call) if text(one.func) == name]
        readers = [one for one in fault.everywhere(ast.Attribute) if f"self.{one.attr}" == name]
        others = [one for one in readers if isinstance(one.ctx, ast.Load) and parent(one) not in own]
        if any(text(one.value) != "self" or owner in ancestors(one) for one in others):
            continue
        if {*fault.here}.isdisjoint(fault.flow.reached(*own, *stored)):
            continue
        patch = Patch("store the method without its `self`, so that each replica calls it on itself")
        for one in values:
            patch.replace(one.value, "type(self)")  # type: ignore[attr-defined]
        for call in own:
            patch.surround(call.args[0], "self, ", "") if call.args else patch.add_argument(call, "self")
        yield patch


def _names_first_gpu(literal: Any) -> bool:
    above = parent(literal)
    if literal.value == "cuda:0":
        return not isinstance(above, ast.Compare) and literal not in getattr(above, "keys", ())
    is_index = callee(above) in ("cuda", "to", "set_device") or getattr(parent(above), "arg", "") == "device_ids"
    return text(literal) == "0" and is_index


def _moving_with_model(fault: Fault) -> set[Any]:
    """What must be on one GPU with the finding's tensors: a wrapped model, its inputs, and what meets its outputs."""
    flow, wrappers = fault.flow, fault.wrappers("DistributedDataParallel")
    found = {*fault.feeding, *flow.feeding(*wrappers), *flow.feeding(*fault.calls("set_device"))}
    for call in fault.calls():
        if {*wrappers} & {*flow.origins(call.func)}:
            around = enclosing(call, (*LOOPS, ast.FunctionDef)) or statement(call)
            found.update(flow.feeding(*find(around, ast.expr)))
    return found


@rule("tensor-on-other-gpu")
def own_gpu_for_literal(fault: Fault) -> Iterator[Patch]:
    patch = Patch("use the rank's own GPU in place of a fixed one")
    literals = list(filter(_names_first_gpu, fault.everywhere(ast.Constant))) if fault.has_ranks else []
    moving = _moving_with_model(fault) if literals else set()
    for literal in (one for one in literals if one in moving and (one in fault.here or not idioms.rank_guard(one))):
        function, is_index = scope(literal), literal.value == 0
        in_wrap = not fault.is_script and getattr(function, "name", "") == "wrap" and len(parameters(function)) > 2
        index = f"{parameters(function)[2]}[0]" if in_wrap else idioms.local_rank(patch, literal)
        is_plain = is_index or callee(parent(literal)) in ("to", "device")
        patch.replace(
            literal, index if is_plain else f"{patch.name(literal, 'torch.device')}({quoted(literal, 'cuda')}, {index})"
        )
    yield patch


@rule(*_STRAYS)
def move_operand(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    names = _variables_at(place, fault.subject)
    # To move the other one would take the work to the CPU.
    for name in names[: 1 if fault.code == "tensor-left-on-cpu" and fault.subject in names else 2]:
        for other in [one for one in names if one != name][:1]:
            patch = Patch(f"move `{name}` to the device of `{other}`")
            if not any(map(_needs_cpu, uses(name, scope(place)))):
                yield patch.insert_before(place, f"{name} = {name}.to({other}.device)")
                continue
            for use in (one for one in uses(name, place) if one in fault.here and not _needs_cpu(one)):
                patch.append(use, f".to({other}.device)")
            yield patch


def _is_only_a_pattern(tensor: Any) -> bool:
    """Its device and its dtype are read, and not its values or its shape."""
    above = parent(tensor)
    if isinstance(above, ast.Assign):
        return all(map(_is_only_a_pattern, uses(text(above.targets[0]), scope(tensor))))
    if (name := getattr(above, "attr", "")) == "data":
        return _is_only_a_pattern(above)
    return name in ("device", "dtype", "is_cuda") or name.startswith("new") or callee(above) in ("to", "type_as")


@rule("replica-parameters-empty")
def device_from_input(fault: Fault) -> Iterator[Patch]:
    patch = Patch("take the device and the dtype from the input, since a replica lists no parameters")
    for call in fault.calls_here("next"):
        for name in (
            idioms.tensor_parameters(scope(call))[:1] if calls(call, "parameters") and _is_only_a_pattern(call) else ()
        ):
            patch.replace(call, name)
    yield patch


def _is_index(fault: Fault, use: Any) -> bool:
    while (
        isinstance(parent(use), ast.Attribute)
        or getattr(parent(use), "func", None) is use
        or isinstance(parent(use), (ast.Tuple, ast.keyword))
    ):
        use = parent(use)
    above = parent(use)
    if not isinstance(above, ast.Call):
        return getattr(above, "slice", None) is use
    kinds = {callee(above), *fault.flow.constructors(above.func)}
    return bool(kinds & {*_TAKE_INDICES} or (kinds & {*_TAKE_INDICES_LATER} and use not in above.args[:1]))


def _has_fractions(fault: Fault, use: Any) -> bool:
    values = fault.flow.origins(use)
    drawn = calls_among(values, "rand", "randn", "linspace", "softmax", "sigmoid", "mean")
    return bool(drawn) or any(isinstance(getattr(one, "op", None), ast.Div) for one in values)


@rule("dtype-mismatch")
def convert(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    for name in _variables_at(place, fault.subject)[:2] if fault.subject or not fault.calls("autocast") else ():
        read = [one for one in uses(name, place) if one in fault.here]
        indices = [one for one in read if _is_index(fault, one)]
        # `.long()` drops fractions without a word, so it is only for indices and classes.
        whole = [one for one in indices if not _has_fractions(fault, one)]
        for method, chosen in (("float", [one for one in read if one not in indices]), ("long", whole)):
            patch = Patch(f"convert `{name}` with `.{method}()`")
            for use in chosen:
                patch.append(use, f".{method}()")
            yield patch


def _is_in_bfloat16(fault: Fault, call: Any, seen: tuple[Any, ...] = ()) -> bool:
    """Whichever way it is reached."""
    contexts = [item.context_expr for one in ancestors(call) if isinstance(one, ast.With) for item in one.items]
    for context in calls_among([*contexts, *getattr(scope(call), "decorator_list", ())], "autocast")[:1]:
        return "bfloat16" in text(context) and getattr(argument(context, 2, "enabled"), "value", True) is not False
    callers = [one for one in fault.flow.callers(scope(call)) if one not in seen]
    return bool(callers) and all(_is_in_bfloat16(fault, one, (*seen, call)) for one in callers)


@rule("dtype-mismatch")
def autocast_in_forward(fault: Fault) -> Iterator[Patch]:
    for forward in fault.forwards() if fault.calls("autocast") else ():
        callers = fault.callers(forward)
        if callers and all(_is_in_bfloat16(fault, one) for one in callers):
            patch = Patch("enter autocast inside forward, since replicas do not inherit its dtype")
            torch = patch.name(forward, "torch")
            yield patch.insert_before(forward, f"@{torch}.autocast({quoted(forward, 'cuda')}, {torch}.bfloat16)")


@rule("cudnn-restriction")
def suit_cudnn(fault: Fault) -> Iterator[Patch]:
    place = fault.places[0]
    patch = Patch("make the initial state contiguous")
    for call in calls_among(head(place)):
        state = argument(call, 1, "hx") if re.fullmatch(r"self\.\w+", text(call.func)) else None
        for part in getattr(state, "elts", [state] if state else []):
            patch.append(part, ".contiguous()")
    yield patch
    patch = Patch("run this layer without cuDNN")
    if not hasattr(place, "body"):
        yield patch.put_under(place, f"with {patch.name(place, 'torch.backends')}.cudnn.flags(enabled=False):")
