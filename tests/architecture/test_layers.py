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
    common, *parts = (re.findall(r"^\| `([\w/]+)/`", part, re.MULTILINE) for part in table.split("\n| **"))
    orders = [common, *(common + part for part in parts)]
    return {name: set(order[: place + 1]) for order in orders for place, name in enumerate(order)}


def row_of(file, allowed):
    return next((str(folder) for folder in file.parents if str(folder) in allowed), None)


def against_the_order(uses, allowed):
    rows = [(file, row_of(file, allowed), row_of(used, allowed)) for file, used in uses]
    return [f"{file} uses {used}/" for file, own, used in rows if own and used and used not in allowed[own]]


def cpp_files():
    return [file.relative_to(SOURCES) for file in SOURCES.rglob("*") if file.suffix in (".h", ".cpp", ".cu", ".cuh")]


def includes():
    for file in cpp_files():
        text = (SOURCES / file).read_text(encoding="utf-8")
        for used in re.findall(r'^\s*#\s*include\s*["<](?:\.\./)*([\w/.]+)', text, re.MULTILINE):
            yield file, Path("include" if used.startswith("dpcheck/") else "", used)


def imported_by(node):
    """Imports for annotations count too."""
    return [one for one in ast.walk(node) if isinstance(one, ast.ImportFrom) and one.level > 0]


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
    assert {row_of(file, allowed_uses(SOURCES)) for file in cpp_files()} == set(allowed_uses(SOURCES))
    assert {file.parts[0] for file in imports() if len(file.parts) > 1} == set(allowed_uses(PACKAGE))


def test_includes_follow_the_order():
    assert against_the_order(includes(), allowed_uses(SOURCES)) == []


def test_imports_follow_the_order():
    uses = [(file, other) for file, used in imports().items() for other in used]
    assert against_the_order(uses, allowed_uses(PACKAGE)) == []


def test_imports_have_no_cycle():
    graphlib.TopologicalSorter(imports()).prepare()  # raises, and names the cycle


def test_a_use_of_a_later_folder_or_of_the_other_process_is_noticed():
    folders = ("os", "supervisor/workers", "supervisor/judge", "supervisor/check", "engine/tensors", "fmt")
    uses = [(Path("supervisor/judge/a.cpp"), Path(folder, "b.h")) for folder in folders]
    assert against_the_order(uses, allowed_uses(SOURCES)) == [
        "supervisor/judge/a.cpp uses supervisor/check/",
        "supervisor/judge/a.cpp uses engine/tensors/",
    ]
