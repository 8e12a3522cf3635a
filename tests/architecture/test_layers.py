"""Includes and imports go one way, in the order of docs/architecture.md's tables."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ROOT / "src"
PACKAGE = SOURCES / "python/dpcheck"


def allowed_uses(folder):
    """By folder of a table, those that it may use. What stands above the first bold row serves every part."""
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    table = page.split(f"| Folder of `{folder.relative_to(ROOT)}/` |")[1].split("\n\n")[0]
    common, *parts = (re.findall(r"^\| `(\w+)/", part, re.MULTILINE) for part in table.split("\n| **"))
    orders = [common, *(common + part for part in parts)]
    return {name: set(order[: place + 1]) for order in orders for place, name in enumerate(order)}


def against_the_order(uses, allowed):
    return [
        f"{file} uses {used}/"
        for file, used in uses
        if file.parts[0] in allowed and used in allowed and used not in allowed[file.parts[0]]
    ]


def cpp_files():
    return [file.relative_to(SOURCES) for file in SOURCES.rglob("*") if file.suffix in (".h", ".cpp", ".cu", ".cuh")]


def includes():
    for file in cpp_files():
        text = (SOURCES / file).read_text(encoding="utf-8")
        for first in re.findall(r'^\s*#\s*include\s*["<](?:\.\./)*(\w+)/', text, re.MULTILINE):
            yield file, "include" if first == "dpcheck" else first


def imported_by(node):
    """What is imported only for annotations never runs."""
    if isinstance(node, ast.ImportFrom) and node.level > 0:
        yield node
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported_by(child)


def imports():
    """By file of the package, the files that it imports."""
    graph = {}
    for file in PACKAGE.rglob("*.py"):
        used = graph[file.relative_to(PACKAGE)] = set()
        for node in imported_by(ast.parse(file.read_bytes())):
            origin = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                modules = (origin / alias.name, origin)
                files = (one for module in modules for one in (module.with_suffix(".py"), module / "__init__.py"))
                used.add(next(filter(Path.is_file, files)).relative_to(PACKAGE))
    return graph


def test_every_folder_has_its_place_in_a_table():
    assert {file.parts[0] for file in cpp_files()} == set(allowed_uses(SOURCES))
    assert {file.parts[0] for file in imports() if len(file.parts) > 1} == set(allowed_uses(PACKAGE))


def test_includes_follow_the_order():
    assert against_the_order(includes(), allowed_uses(SOURCES)) == []


def test_imports_follow_the_order():
    uses = [(file, other.parts[0]) for file, used in imports().items() for other in used]
    assert against_the_order(uses, allowed_uses(PACKAGE)) == []


def test_imports_have_no_cycle():
    graphlib.TopologicalSorter(imports()).prepare()  # raises, and names the cycle


def test_a_use_of_a_later_folder_or_of_the_other_half_is_noticed():
    uses = [(Path("judge/a.cpp"), used) for used in ("trial", "cluster", "judge", "check", "compare", "fmt")]
    assert against_the_order(uses, allowed_uses(SOURCES)) == ["judge/a.cpp uses check/", "judge/a.cpp uses compare/"]
