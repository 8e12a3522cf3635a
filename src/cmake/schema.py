"""schema.py PACKAGE FOLDER: writes the C++ side of the package's schemas."""

import dataclasses
import enum
import importlib
import sys
import typing
from pathlib import Path

PLAIN = {bool: "bool", int: "int", float: "double", str: "std::string"}


def cpp_type(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Annotated:
        return arguments[1]
    if origin in (list, tuple):
        return f"std::{'vector' if origin is list else 'pair'}<{', '.join(map(cpp_type, arguments))}>"
    return PLAIN.get(hint) or hint.__name__


def fields_of(kind):
    return typing.get_type_hints(kind, include_extras=True)


def struct(kind):
    base = kind.__base__
    own = {name: hint for name, hint in fields_of(kind).items() if name not in fields_of(base)}
    if not own:
        return [f"using {kind.__name__} = {base.__name__};"]
    members = (f"  {cpp_type(hint)} {name}{{}};" for name, hint in own.items())
    return [f"struct {kind.__name__}{'' if base is object else f' : {base.__name__}'} {{", *members, "};"]


def kinds_in(schema, ending=""):
    own = (kind for kind in vars(schema).values() if isinstance(kind, type) and kind.__module__ == schema.__name__)
    return [kind for kind in own if kind.__name__.endswith(ending)]


def enumerations(schema):
    for kind in kinds_in(schema):
        if issubclass(kind, enum.IntEnum):
            yield f"enum class {kind.__name__} {{ {', '.join(f'{one.name.lower()} = {one.value}' for one in kind)} }};"


def constants(schema):
    yield "namespace repair {"
    for one in schema.Repair:
        name, shared = "k" + one.name.title().replace("_", ""), str(one.value.changes_reference).lower()
        yield f'inline constexpr RepairKind {name}{{"{one.name.lower()}", {shared}}};'
    yield "}"
    yield from enumerations(schema)


def structs(schema):
    for ending in ("Settings", "Entry", "Journal"):
        for kind in kinds_in(schema, ending):
            yield from struct(kind)


def types(schema):
    yield from enumerations(schema)
    yield from structs(schema)


def conversions(schema):
    (journal,), (settings,) = kinds_in(schema, "Journal"), kinds_in(schema, "Settings")
    yield f"void add_entry(const nlohmann::json& line, {journal.__name__}& journal) {{"
    yield '  const std::string& kind = line.at("entry_kind").get_ref<const std::string&>();'
    for name, hint in fields_of(journal).items():
        (kind,) = typing.get_args(hint)
        yield f'  if (kind == "{kind.__name__}") {{'
        yield f"    auto& entry = journal.{name}.emplace_back();"
        yield from (f'    read(line.at("{field.name}"), entry.{field.name});' for field in dataclasses.fields(kind))
        yield "    return;\n  }"
    yield '  throw CannotCheck("the script\'s journal has an unknown entry");\n}'
    yield f"nlohmann::json json_of(const {settings.__name__}& settings) {{\n  nlohmann::json fields;"
    yield from (f'  fields["{name}"] = settings.{name};' for name in fields_of(settings))
    yield "  return fields;\n}"


def main(package, folder):
    sys.path.insert(0, str(Path(package).parent))
    parts = {"_schema": (constants, structs, conversions)}
    parts |= {f"{file.parent.name}.schema": (types, conversions) for file in Path(package).glob("*/schema.py")}
    for name, makers in parts.items():
        schema = importlib.import_module(f"dpcheck.{name}")
        for part in makers:
            text = "\n".join(
                [f"// Made from {Path(schema.__file__).name}. NOLINTBEGIN", *part(schema), "// NOLINTEND\n"]
            )
            file = Path(folder, f"{name.split('.')[0].strip('_')}_{part.__name__}.inc")
            if not file.exists() or file.read_text() != text:  # or everything would be compiled again
                file.write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
