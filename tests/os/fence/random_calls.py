"""Makes random calls on a few names, and prints all that it sees. Inside the fence, it must print the same."""

import errno
import os
import random
import shutil
import sys
from pathlib import Path

draw = random.Random(int(sys.argv[1]))


def name():
    return "/".join(draw.choices("abc", k=draw.choice([1, 1, 2, 2, 3])))


def add(path, mode):
    with open(path, mode) as file:
        file.write(str(draw.random()))


def visit(path):
    before = os.getcwd()
    os.chdir(path)
    try:
        return os.path.relpath(os.getcwd(), before), sorted(os.listdir()), sorted(os.listdir("../")) != []
    finally:
        os.chdir(before)


CALLS = {
    "write": lambda path: add(path, draw.choice(["w", "a", "x", "r+"])),
    "read": lambda path: Path(path).read_text(),
    "mkdir": os.mkdir,
    "makedirs": lambda path: os.makedirs(path, exist_ok=True),
    "unlink": os.unlink,
    "rmdir": os.rmdir,
    "rmtree": shutil.rmtree,
    "rename": lambda path: os.rename(path, name()),
    "symlink": lambda path: os.symlink(name(), path),
    "readlink": os.readlink,
    "truncate": lambda path: os.truncate(path, 3),
    "chmod": lambda path: os.path.isfile(path) and os.chmod(path, 0o700),
    "mode": lambda path: os.lstat(path).st_mode,
    "visit": visit,
}

for _ in range(300):
    call, path = draw.choice(list(CALLS)), name()
    try:
        print("call:", call, path, CALLS[call](path))
    except OSError as error:
        # A rename may be wrong in two ways at once.
        print("call:", call, path, "fails" if call == "rename" else errno.errorcode.get(error.errno))
for path in sorted(Path().rglob("*")):
    print("call: left", path, path.is_file() and path.read_text())
