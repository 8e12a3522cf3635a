"""The file system as it really is. `posix` has the functions that checkpoints.py replaces in `os`."""

import contextlib
import errno
import os
import posix
import shutil
import stat
from typing import Any

SUFFIXES = {"pt", "pth", "pt2", "ptl", "ckpt", "chkpt", "checkpoint", "safetensors", "bin", "distcp"}
PARTIAL = "@partial-"


def failure(code: int, name: Any) -> OSError:
    return OSError(code, os.strerror(code), os.fspath(name))


def kind(path: str) -> int:
    """S_IFREG, S_IFDIR and so on, of what is really there; 0 for nothing."""
    try:
        return stat.S_IFMT(posix.lstat(path).st_mode)
    except OSError:
        return 0


def within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def has_suffix(path: str) -> bool:
    """Any suffix counts, for model.pth.tar and model.pt.tmp."""
    return not SUFFIXES.isdisjoint(os.path.basename(path).lower().split(".")[1:])


def locate(name: Any, dir_fd: int | None = None) -> str:
    """The absolute path, with links resolved in all but its last part. Empty for what the system must answer itself."""
    try:
        if isinstance(name, int):
            return posix.readlink(f"/proc/self/fd/{name}")
        text = os.fsdecode(name)
        folder, last = (text, "") if os.path.basename(text) in ("", ".", "..") else os.path.split(text)
        descriptor = posix.open(folder or (last and "."), os.O_PATH | os.O_DIRECTORY, dir_fd=dir_fd)
    except (OSError, TypeError, ValueError):
        return ""
    try:
        return "" if "\0" in last else os.path.normpath(os.path.join(locate(descriptor), last))
    finally:
        posix.close(descriptor)


def with_parents(path: str) -> str:
    folder = os.path.dirname(path)
    if not kind(folder):
        with contextlib.suppress(FileExistsError):
            posix.mkdir(with_parents(folder))
    return path


def copy_beside(source: str, target: str) -> str:
    """Copies under another name first, so that no process reads half a file."""
    partial = os.path.join(os.path.dirname(with_parents(target)), PARTIAL + os.urandom(8).hex())
    if kind(source) == stat.S_IFLNK:
        posix.symlink(posix.readlink(source), partial)
        return partial
    with open(posix.open(source, os.O_RDONLY), "rb") as old:
        permissions = os.fstat(old.fileno()).st_mode & 0o777 | 0o600
        with open(posix.open(partial, os.O_WRONLY | os.O_CREAT, permissions), "wb") as new:
            shutil.copyfileobj(old, new)
    return partial


def copy_over(source: str, target: str) -> None:
    posix.replace(copy_beside(source, target), target)


def move_over(source: str, target: str) -> None:
    try:
        posix.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        copy_over(source, target)
        posix.unlink(source)


def copy_once(source: str, target: str) -> None:
    """Ranks race to copy the same file, and a late one may have read what the first has changed since."""
    if kind(target):
        return
    partial = copy_beside(source, target)
    try:
        posix.link(partial, target, follow_symlinks=False)
    except OSError:
        if not kind(target):  # a file system without hard links
            return posix.rename(partial, target)
    posix.unlink(partial)
