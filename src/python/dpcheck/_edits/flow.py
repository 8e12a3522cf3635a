"""Where a value comes from, and what a call runs, as far as the user's files show it."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .source import (
    LOOPS,
    SCOPES,
    Source,
    ancestors,
    argument,
    block_of,
    callee,
    enclosing,
    find,
    full_name,
    parameters,
    parent,
    returned,
    source_of,
    statement,
)

WRAPPERS = ("DataParallel", "DistributedDataParallel", "FullyShardedDataParallel")
FORWARDS = ("forward", "__call__")
# Calls whose result stands for their receiver, for their first argument, or for any of their arguments.
_OF_RECEIVER = ("cuda", "cpu", "to", "float", "double", "half", "bfloat16", "train", "eval", "requires_grad_")
_OF_FIRST = (*WRAPPERS, "compile", "deepcopy", "convert_sync_batchnorm", "enumerate", "iter", "tqdm")
_OF_ANY = ("Sequential", "ModuleList", "ModuleDict", "zip")


def _closure(starts: Iterable[Any], following: Callable[[Any], Iterable[Any]]) -> list[Any]:
    """The nearest come first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for node in found:
        for other in following(node):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


def _is_self(node: ast.AST) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def _precedes(store: Any, use: Any) -> bool:
    own = statement(store)
    if isinstance(own, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr)) and not isinstance(
        parent(store), ast.NamedExpr
    ):
        return (own.end_lineno, own.end_col_offset) <= (use.lineno, use.col_offset)
    return (store.lineno, store.col_offset) < (use.lineno, use.col_offset)


def _shared_loops(one: ast.AST, other: ast.AST) -> set[Any]:
    return {up for up in ancestors(one) if isinstance(up, LOOPS)} & {*ancestors(other)}


class Flow:
    """It errs towards too many sources of a value, and knows nothing of what a library does with one."""

    def __init__(self, sources: list[Source], scenario: Source | None) -> None:
        self._sources, self._scenario = sources, scenario
        self._calls: list[ast.Call] = []
        # By the module, function or class that owns the name. An instance's attribute is `self.name`.
        self._stores: dict[tuple[Any, str], list[Any]] = defaultdict(list)
        self._changes: dict[tuple[Any, str], list[Any]] = defaultdict(list)
        self._origins: dict[ast.AST, list[Any]] = {}
        self._callers: dict[ast.AST, list[Any]] = {}
        for source in sources:
            for node in find(source.tree, ast.AST):
                self._index(node)

    @staticmethod
    def _key(node: ast.AST) -> tuple[Any, str]:
        if isinstance(node, ast.Attribute) and _is_self(node.value):
            return enclosing(node, ast.ClassDef), f"self.{node.attr}"
        return enclosing(node, (*SCOPES, ast.ClassDef)), getattr(node, "id", getattr(node, "name", ""))

    def _index(self, node: Any) -> None:
        is_store = isinstance(getattr(node, "ctx", None), ast.Store)
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)) or (
            is_store and isinstance(node, (ast.Name, ast.Attribute))
        ):
            self._stores[self._key(node)].append(node)
        elif is_store and isinstance(node, ast.Subscript):
            self._changes[self._key(node.value)].append(statement(node))
        elif isinstance(node, ast.Call):
            self._calls.append(node)
            if isinstance(parent(node), ast.Expr) and isinstance(node.func, ast.Attribute):
                self._changes[self._key(node.func.value)].append(node)

    def _given(self, store: Any) -> list[Any]:
        above = parent(store)
        if isinstance(store, (ast.FunctionDef, ast.ClassDef)):
            return [store]
        if not isinstance(above, (ast.Tuple, ast.List)):
            values = (getattr(above, field, None) for field in ("value", "iter", "context_expr"))
            return [one for one in values if one is not None and one is not store]
        found = []
        for whole in self._given(above):
            is_call = isinstance(whole, ast.Call)
            results = [one for function in self.callees(whole) for one in returned(function)] if is_call else [whole]
            rows = [one.elts for one in results if isinstance(one, ast.Tuple)]
            rows += [whole.args] if callee(whole) == "prepare" else []
            found += [whole] * (is_call or not rows)
            found += [row[above.elts.index(store)] for row in rows if len(row) == len(above.elts)]
        return found

    def _variable(self, use: ast.Name) -> list[Any]:
        owners = [one for one in ancestors(use) if isinstance(one, SCOPES)]
        for owner in owners:
            stores = self._stores.get((owner, use.id), [])
            for store in stores:
                clause = enclosing(store, (ast.comprehension, ast.stmt))
                if isinstance(clause, ast.comprehension) and parent(clause) in ancestors(use):
                    return self._given(store)
            stores = [
                one
                for one in stores
                if not isinstance(enclosing(one, (ast.comprehension, ast.stmt)), ast.comprehension)
            ]
            passed = [one for one in find(getattr(owner, "args", None), ast.arg) if one.arg == use.id]
            if owner is owners[0]:
                earlier = [one for one in stores if _precedes(one, use)]
                around = {use, *ancestors(use)}
                sure = [one for one in earlier if not isinstance(parent(one), ast.AugAssign)]
                sure = [one for one in sure if around & {*block_of(statement(one))}][-1:]
                # A later assignment comes round again, unless the loop starts afresh.
                fresh = _shared_loops(sure[0], use) if sure else set()
                carried = [one for one in stores if one not in earlier and _shared_loops(one, use) - fresh]
                stores = earlier[earlier.index(sure[0]) if sure else 0 :][::-1] + carried
                passed = [] if sure else passed
            if stores or passed:
                return [value for one in stores for value in self._given(one)] + passed
        return self._imported(use)

    def _imported(self, use: ast.AST) -> list[Any]:
        *modules, name = full_name(use).split(".")
        return [
            value
            for source in self._sources
            if modules and source is not source_of(use) and modules[-1] in Path(source.path).with_suffix("").parts
            for store in self._stores.get((source.tree, name), ())
            for value in self._given(store)
        ]

    def lineage(self, owner: Any) -> list[Any]:
        """A class, and its bases among the user's."""

        def bases(one: ast.ClassDef) -> list[Any]:
            return [made for base in one.bases for made in self.origins(base) if isinstance(made, ast.ClassDef)]

        return _closure([owner] if owner else [], bases)

    def _member(self, owner: Any, name: str) -> list[Any]:
        lineage = self.lineage(owner)
        stores = [one for base in lineage for one in self._stores.get((base, f"self.{name}"), ())]
        stores += next((self._stores[base, name] for base in lineage if (base, name) in self._stores), [])
        return [value for one in stores for value in self._given(one)]

    def values(self, use: Any) -> list[Any]:
        """What a variable or an attribute may have been given last. For a parameter that is its `ast.arg`."""
        if isinstance(use, ast.Name):
            return self._variable(use)
        if not isinstance(use, ast.Attribute):
            return []
        if use.attr == "module" and (wrappers := self.made_by(use.value, *WRAPPERS)):
            return list(filter(None, (argument(one, 0, "module") for one in wrappers)))
        members = [one for owner in self.classes(use.value) for one in self._member(owner, use.attr)]
        return members or self._imported(use)

    def _changed_by(self, use: Any) -> list[Any]:
        """The statements that may have changed it in place, such as `rows.append(row)`."""
        changes = self._changes.get(self._key(use), []) if self._key(use)[1] not in ("", "self") else []
        return [one for one in changes if _precedes(one, use) or _shared_loops(one, use) or "." in self._key(use)[1]]

    def _scenarios(self, *names: str) -> list[Any]:
        tree = self._scenario.tree if self._scenario else None
        return [one for name in names for one in self._stores.get((tree, name), ()) if isinstance(one, ast.FunctionDef)]

    def is_scenarios_model(self, node: Any) -> bool:
        """The first parameter of `step`, for which dpcheck passes the wrapped model."""
        return any(step.args.args[:1] == [node] for step in self._scenarios("step"))

    def _passed(self, parameter: ast.arg) -> list[Any]:
        function = parent(parent(parameter))
        if self.is_scenarios_model(parameter):
            return [one for maker in self._scenarios("wrap", "model") for one in returned(maker)]
        if function in self._scenarios("wrap") and function.args.args[0] is parameter:
            return [one for maker in self._scenarios("model") for one in returned(maker)]
        if parameter.arg not in parameters(function) or function.name in FORWARDS:
            return []
        place = parameters(function).index(parameter.arg)
        return list(filter(None, (argument(call, place, parameter.arg) for call in self.callers(function))))

    def _stands_for(self, node: Any) -> list[Any]:
        if isinstance(node, ast.arg):
            return self._passed(node)
        if isinstance(node, (ast.Name, ast.Attribute)):
            added = [
                one for call in self._changed_by(node) if callee(call) in ("append", "extend") for one in call.args
            ]
            return self.values(node) + added
        if isinstance(node, ast.IfExp):
            return [node.body, node.orelse]
        if isinstance(node, (ast.Subscript, ast.Starred, ast.DictComp)):
            return [node.value]
        if isinstance(node, (ast.ListComp, ast.GeneratorExp)):
            return [node.elt]
        if not isinstance(node, ast.Call):
            return list(getattr(node, "elts", getattr(node, "values", ())))
        if functions := self.callees(node):
            return [one for function in functions for one in returned(function)]
        if callee(node) in _OF_RECEIVER and isinstance(node.func, ast.Attribute):
            return [node.func.value]
        if callee(node) in _OF_FIRST or (callee(node) == "prepare" and len(node.args) == 1):
            return list(filter(None, [argument(node, 0, "module")]))
        return node.args if callee(node) in _OF_ANY else []

    def origins(self, node: ast.AST) -> list[Any]:
        """Every expression that this very object may have come through, wrappers and containers included."""
        if node not in self._origins:
            self._origins[node] = [node]  # which ends a recursion
            self._origins[node] = _closure([node], self._stands_for)
        return self._origins[node]

    def made_by(self, node: ast.AST, *names: str) -> list[Any]:
        return [one for one in self.origins(node) if callee(one) in names]

    def constructors(self, node: ast.AST) -> list[str]:
        """The names of the classes that it is known to be made by, the libraries' too."""
        return [callee(one) for one in self.origins(node) if callee(one)[:1].isupper()]

    def classes(self, node: ast.AST) -> list[Any]:
        """The user's, of which it may be an instance."""
        found = []
        for one in self.origins(node):
            if _is_self(one) or callee(one) == "super":
                found += self.lineage(enclosing(one, ast.ClassDef))[int(not _is_self(one)) :][:1]
            elif isinstance(one, ast.Call):
                found += [made for made in self.origins(one.func) if isinstance(made, ast.ClassDef)]
        return list(dict.fromkeys(found))

    def callees(self, call: ast.Call) -> list[Any]:
        """The user's functions that it may run: for a module its forward, and for a class its constructor."""
        found = []
        for one in self.origins(call.func):
            found += self._member(one, "__init__") if isinstance(one, ast.ClassDef) else [one]
        found += [one for owner in self.classes(call.func) for name in FORWARDS for one in self._member(owner, name)]
        return [one for one in dict.fromkeys(found) if isinstance(one, ast.FunctionDef)]

    def callers(self, function: Any) -> list[Any]:
        if function not in self._callers and isinstance(function, ast.FunctionDef):
            self._callers[function] = []  # which ends a recursion
            names = (function.name, getattr(parent(function), "name", "") * (function.name == "__init__"))
            named = [one for one in self._calls if function.name in FORWARDS or callee(one) in names]
            self._callers[function] = [one for one in named if function in self.callees(one)]
        return self._callers.get(function, [])

    def leading_to(self, node: ast.AST) -> list[Any]:
        """The node, the calls of its function, the calls of their functions, and so on."""
        return _closure([node], lambda one: self.callers(enclosing(one, SCOPES)))

    def feeding(self, *nodes: Any) -> list[Any]:
        """The backward slice: every expression that these are computed from, the nearest first."""
        firsts = {enclosing(node, SCOPES): node for node in nodes}
        starts = {enclosing(one, SCOPES) for node in firsts.values() for one in self.leading_to(node)}

        def sources(node: Any) -> list[Any]:
            if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
                return []
            if isinstance(node, ast.arg):
                # A function that the slice has entered by a call has other callers, which feed nothing here.
                function = parent(parent(node))
                return self._passed(node) if function in starts or getattr(function, "name", "") == "__init__" else []
            found = [
                one for one in ast.iter_child_nodes(node) if isinstance(one, (ast.expr, ast.keyword, ast.comprehension))
            ]
            if isinstance(node, (ast.Name, ast.Attribute)) and isinstance(node.ctx, ast.Load):
                found += self.values(node) + self._changed_by(node)
            elif isinstance(node, ast.Call):
                found += [one for function in self.callees(node) for one in returned(function)]
            return found

        return _closure(nodes, sources)

    def reached(self, *nodes: Any) -> list[Any]:
        """All that may run when these do."""

        def inside(node: Any) -> list[Any]:
            parts = [one for one in ast.iter_child_nodes(node) if not isinstance(one, (ast.FunctionDef, ast.ClassDef))]
            return parts + (self.callees(node) if isinstance(node, ast.Call) else [])

        return _closure(nodes, inside)

    def parts(self, model: ast.AST) -> list[Any]:
        """The statements that build it, and the classes of all its modules."""
        built = self.reached(*(one for one in self.origins(model) if isinstance(one, ast.Call)))
        owners = [owner for one in built if isinstance(one, ast.Call) for owner in self.classes(one)]
        return built + [base for owner in owners for base in self.lineage(owner)]
