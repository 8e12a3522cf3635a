"""A field that wire_types.h leaves out would silently arrive with its default value."""

import re
from pathlib import Path

PROTOCOL = Path(__file__).resolve().parents[2] / "src/protocol"


def declared_fields(text, outer=""):
    """By struct. clang-format's indentation tells a struct's own members from those of one inside it."""
    structs = {}
    for indent, name, body in re.findall(r"^( *)struct (\w+) \{\n(.*?)^\1\};", text, re.DOTALL | re.MULTILINE):
        member = rf"^{indent}  (?!using|enum|struct)\S[^(\n]*? (\w+)(?: = [^;(]*)?;"
        structs[outer + name] = re.findall(member, body, re.MULTILINE)
        structs |= declared_fields(body, f"{name}::")
    return structs


def test_every_field_travels():
    headers = re.sub(r"//.*", "", "".join(file.read_text() for file in PROTOCOL.glob("*.h")))
    lists = re.findall(r"NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE\((.*?)\)", headers, re.DOTALL)
    listed = {name: fields for name, *fields in (re.split(r",\s+", one) for one in lists)}
    declared = declared_fields(headers)
    assert "Trial" in listed
    assert listed == {name: declared[name] for name in listed}
