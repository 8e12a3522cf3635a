"""schema.py SCHEMA.py FOLDER: writes the C++ side of dpcheck/_schema.py."""

import dataclasses
import enum
import importlib.util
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


def constants(schema):
    yield "namespace repair {"
    for one in schema.Repair:
        name, shared = "k" + one.name.title().replace("_", ""), str(one.value.changes_reference).lower()
        yield f'inline constexpr RepairKind {name}{{"{one.name.lower()}", {shared}}};'
    yield "}"
    for kind in vars(schema).values():
        if isinstance(kind, type) and issubclass(kind, enum.IntEnum):
            yield f"enum class {kind.__name__} {{ {', '.join(f'{one.name.lower()} = {one.value}' for one in kind)} }};"


def notes_in(schema):
    return [kind for kind in vars(schema).values() if isinstance(kind, type) and issubclass(kind, schema.Note)]


def structs(schema):
    for kind in (schema.RunSettings, *notes_in(schema), schema.Notes):
        yield from struct(kind)


def conversions(schema):
    yield "void add_note(const nlohmann::json& line, Notes& notes) {"
    yield '  const std::string& kind = line.at("note").get_ref<const std::string&>();'
    for name, hint in fields_of(schema.Notes).items():
        (kind,) = typing.get_args(hint)
        yield f'  if (kind == "{kind.__name__}") {{'
        yield f"    auto& note = notes.{name}.emplace_back();"
        yield from (f'    read(line.at("{field.name}"), note.{field.name});' for field in dataclasses.fields(kind))
        yield "    return;\n  }"
    yield '  throw CannotCheck("the script\'s journal has an unknown note");\n}'
    yield "nlohmann::json json_of(const RunSettings& settings) {\n  nlohmann::json fields;"
    yield from (f'  fields["{name}"] = settings.{name};' for name in fields_of(schema.RunSettings))
    yield "  return fields;\n}"


def main(source, folder):
    spec = importlib.util.spec_from_file_location("dpcheck_schema", source)
    schema = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(schema)
    for part in (constants, structs, conversions):
        text = "\n".join([f"// Made from {Path(source).name}. NOLINTBEGIN", *part(schema), "// NOLINTEND\n"])
        file = Path(folder, f"schema_{part.__name__}.inc")
        if not file.exists() or file.read_text() != text:  # or everything would be compiled again
            file.write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
