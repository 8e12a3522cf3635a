"""_torch_names.py is whole, and torch has all that it lists."""

import ast
import functools
import importlib
import inspect
import re
from pathlib import Path

import pytest

from dpcheck._torch_names import PRIVATE_NAMES, DeepSpeedHook, Hook, LightningHook, TrainerHook

PACKAGE = Path(__file__).resolve().parents[2] / "src/python/dpcheck"
OBSERVERS = [*(file for part in ("_adapter", "_live", "_capture", "_replay") for file in (PACKAGE / part).glob("*.py"))]
OF_OTHERS = {
    *("_at_fork_reinit", "_callback", "_current_frames", "_exit", "_getframe", "_run_module_as_main"),  # Python
    *("_DYNAMIC_CLASS_TRACKER_BY_CLASS", "_attn_implementation"),  # cloudpickle and Transformers
    *("_get_optimizer_loss_scale", "_should_check_val_epoch"),  # DeepSpeed and Lightning
}


def look_up(place):
    module, _, path = place.partition(":")
    return functools.reduce(getattr, filter(None, path.split(".")), importlib.import_module(module))


@pytest.mark.parametrize("hook", Hook)
def test_each_hooked_function_exists(hook):
    assert callable(look_up(hook.value))


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("library", "hooks"), [("transformers", TrainerHook), ("lightning", LightningHook), ("deepspeed", DeepSpeedHook)]
)
def test_each_hooked_function_of_a_framework_exists(library, hooks):
    pytest.importorskip(library)
    assert all(callable(look_up(hook.value)) for hook in hooks)


@pytest.mark.parametrize("place", PRIVATE_NAMES)
def test_each_private_name_exists(place):
    owner = look_up(place)
    missing = [name for name in PRIVATE_NAMES[place] if not hasattr(owner, name)]
    assert [name for name in missing if not re.search(rf"\b{name}\b", inspect.getsource(owner))] == []


def test_no_private_name_is_missing_from_the_table():
    nodes = [node for file in [*OBSERVERS, PACKAGE / "_script.py"] for node in ast.walk(ast.parse(file.read_bytes()))]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and re.match(r"_[A-Za-z]", node.attr)]
    used = {node.attr for node in attributes if not (isinstance(node.value, ast.Name) and node.value.id == "self")}
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in attributes if isinstance(node.value, ast.Name) and node.value.id == "self"}
    listed = {word for place, names in PRIVATE_NAMES.items() for word in (*re.split("[.:]", place), *names)}
    assert used - own - listed - OF_OTHERS == set()
