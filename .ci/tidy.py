"""tidy.py CLANG_TIDY BUILD JOBS FILE...: runs clang-tidy on the translation units that hold those files.

LibTorch's headers take most of the time, so it reads the build's unity files, and not each source on its own.
"""

import functools
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r'^#include ["<](.+)[">]', re.MULTILINE)
FINDING_START = re.compile(r"^(?=(?:\S.*:\d+:\d+: )?(?:warning|error): )", re.MULTILINE)


@functools.cache
def includes(file: Path) -> list[Path]:
    folders = [file.parent, ROOT / "src", ROOT / "src/include", ROOT / "tests"]
    candidates = [folder / name for name in INCLUDE.findall(file.read_text()) for folder in folders]
    return [path.resolve() for path in candidates if path.is_file()]


def reach(unit: Path) -> set[Path]:
    """The unit and the project's files that it includes."""
    found, waiting = set(), [unit]
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += includes(file)
    return found


def without_precompiled_headers(build: Path) -> list[dict[str, str]]:
    """The build's commands. clang cannot read what GCC has precompiled."""
    commands = json.loads((build / "compile_commands.json").read_text())
    plain = [
        one | {"command": re.sub(r'-include ("[^"]*|\S*)cmake_pch\.hxx"?', "", one["command"])} for one in commands
    ]
    return [one for one in plain if "cmake_pch" not in one["file"]]


def choose_units(commands: list[dict[str, str]], files: list[Path]) -> tuple[list[Path], list[Path]]:
    """Units that cover the files, and the files that no unit has."""
    contents = {unit: reach(unit) for unit in sorted({Path(command["file"]).resolve() for command in commands})}
    chosen: list[Path] = []
    left_out = []
    # Sources first, since their units bring most headers along.
    for file in sorted(files, key=lambda file: file.suffix == ".h"):
        holders = [unit for unit, held in contents.items() if file in held]
        if not holders:
            left_out.append(file)
        elif not set(holders) & set(chosen):
            chosen.append(holders[0])
    return sorted(chosen, key=lambda unit: -len(contents[unit])), left_out


def main(clang_tidy: str, build: str, jobs: str, *names: str) -> int:
    commands = without_precompiled_headers(Path(build))
    database = tempfile.TemporaryDirectory()
    Path(database.name, "compile_commands.json").write_text(json.dumps(commands))
    units, left_out = choose_units(commands, [Path(name).resolve() for name in names])
    for file in left_out:
        print(f"not part of this build, so not checked: {file.relative_to(ROOT)}")
    command = [
        *(clang_tidy, "--quiet", "-p", database.name, f"--config-file={ROOT / '.clang-tidy'}"),
        f"--header-filter=^{re.escape(str(ROOT))}/(src|tests)/",
    ]

    def check(unit: Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run([*command, str(unit)], capture_output=True, text=True, check=False)

    status = 0
    shown = set()
    with database, ThreadPoolExecutor(int(jobs)) as pool:
        for result in pool.map(check, units):
            status |= result.returncode != 0
            crashed = result.returncode != 0 and not result.stdout
            # A header's finding comes once from each unit that includes it.
            for finding in FINDING_START.split(result.stderr if crashed else result.stdout):
                if finding not in shown:
                    shown.add(finding)
                    print(finding, end="", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
