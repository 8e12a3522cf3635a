"""`propose FOLDER` reads FOLDER/request.json, and writes its answer and the patched files there."""

from __future__ import annotations

import difflib
import json
import os
import re
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .fault import RULES, Fault
from .patch import DoesNotFit, Patch
from .rules import arguments, collectives, data, devices, files, losses, seeds, sizes, wrappers  # noqa: F401
from .source import Source

_MOST_PATCHES = 5
_SECONDS_FOR_A_GLANCE = 3


def patches_for(fault: Fault) -> Iterator[tuple[Patch, dict[str, bytes]]]:
    seen: list[dict[str, bytes]] = [{}]
    for rule in RULES.get(fault.code, []) if fault.places else []:
        try:
            for patch in rule(fault):
                if (changed := patch.apply()) not in seen and len(seen) <= _MOST_PATCHES:
                    seen.append(changed)
                    yield patch, changed
        except DoesNotFit:
            continue


def _lines(content: bytes) -> list[bytes]:
    """As git counts them."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def unified_diff(path: str, new: bytes) -> bytes:
    name = os.fsencode(os.path.relpath(path, os.path.realpath(os.getcwd())))
    # A tab tells git where a name ends. The word in place of a date tells dpcheck that it may replace this file.
    old_name, new_name = b"a/" + name + b"\t" * (b" " in name), b"b/" + name + b"\tdpcheck"
    lines = difflib.diff_bytes(difflib.unified_diff, _lines(Path(path).read_bytes()), _lines(new), old_name, new_name)
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)


def _replacements(path: str, new: bytes) -> list[dict[str, Any]]:
    old_lines, new_lines = Source(path, Path(path).read_bytes()).lines, Source(path, new).lines
    return [
        {"file": path, "first": start + 1, "count": end - start, "text": "".join(new_lines[new_start:new_end])}
        for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old_lines, new_lines).get_opcodes()
        if tag != "equal"
    ]


def main(words: list[str]) -> None:
    folder = Path(words[0])
    request = json.loads((folder / "request.json").read_bytes())
    answer = []
    if request["is_glance"]:
        # Following the data through a large project takes a while, and the report only hints at an edit.
        signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
        (folder / "answer.json").write_text("[]", encoding="ascii")
        signal.alarm(_SECONDS_FOR_A_GLANCE)
    for number, (patch, changed) in enumerate(patches_for(Fault(request["finding"], request["patched"]))):
        contents = {path: Path(copy).read_bytes() for path, copy in request["patched"].items()} | changed
        copies = {path: folder / f"{number}-{place}.py" for place, path in enumerate(contents)}
        for path, content in contents.items():
            copies[path].write_bytes(content)
        (folder / f"{number}.diff").write_bytes(b"".join(unified_diff(*one) for one in sorted(contents.items())))
        replacements = [one for path, content in contents.items() for one in _replacements(path, content)]
        answer.append(
            {
                "title": patch.title,
                "files": {path: str(copy) for path, copy in copies.items()},
                "replacements": replacements,
            }
        )
        if request["is_glance"]:
            break
    signal.alarm(0)
    (folder / "answer.json").write_text(json.dumps(answer), encoding="ascii")
