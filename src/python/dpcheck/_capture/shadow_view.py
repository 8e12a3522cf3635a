"""The user's files as the script sees them, with the shadow folder laid over them.

All state is on disk, since the script's processes share it.
"""

import contextlib
import errno
import os
import posix
import stat
from typing import Any

from .real_files import failure, kind, locate, with_parents, within

OUTSIDE, REMOVED, MOVED = "@outside", "@removed", "@moved"


class ShadowView:
    """`name` is what the script passed, and `path` is that name located."""

    def __init__(self, root: str, base: str) -> None:
        self.root, self.base = os.path.realpath(root), os.path.realpath(base)

    def kept(self, path: str, part: str = "") -> str:
        inside = path[len(self.base) :].lstrip("/") if within(path, self.base) else OUTSIDE + path
        return os.path.join(self.root, part, inside)

    def mark(self, path: str, part: str) -> str:
        """The tilde tells the mark of a folder from the folder of its files' marks."""
        return self.kept(path, part) + "~"

    def in_use(self) -> bool:
        return posix.access(self.root, os.F_OK)

    def diverted(self, path: str) -> bool:
        return bool(path) and kind(self.kept(path)) in (stat.S_IFREG, stat.S_IFLNK)

    def moved(self, path: str) -> bool:
        return bool(path and kind(self.mark(path, MOVED)))

    def only_kept(self, path: str) -> bool:
        return self.diverted(path) or (self.moved(path) and not kind(path))

    def locate(self, name: Any, dir_fd: int | None = None) -> str:
        """Like `locate`, where a folder on the way may have moved."""
        if isinstance(name, int):
            inside = os.path.relpath(path, self.root) if within(path := locate(name), self.root) else ""
            origin = inside.removeprefix(OUTSIDE) if within(inside, OUTSIDE) else os.path.join(self.base, inside)
            return origin if inside and self.moved(origin) else path
        if dir_fd is not None and self.moved(folder := self.locate(dir_fd)):
            name, dir_fd = os.path.join(folder, os.fsdecode(name)), None
        if (path := locate(name, dir_fd)) or not kind(os.path.join(self.root, MOVED)):
            return path
        with contextlib.suppress(OSError, TypeError, ValueError):
            folder, last = os.path.split(os.fsdecode(name))
            try:
                posix.stat(folder or ".", dir_fd=dir_fd)
            except FileNotFoundError:  # and not a loop of links, which would never end
                if folder and "\0" not in last and self.moved(parent := self.follow(self.locate(folder, dir_fd))):
                    return os.path.normpath(os.path.join(parent, last))
        return ""

    def hidden(self, path: str) -> bool:
        """A file that compiled code has written again since its removal shows again."""
        try:
            return bool(path) and posix.readlink(self.mark(path, REMOVED)) == self.version(path)
        except OSError:
            return False

    def version(self, path: str) -> str:
        return "folder" if kind(path) == stat.S_IFDIR else str(posix.lstat(path).st_mtime_ns)

    def hide(self, path: str) -> None:
        self.show(path)
        self.set_mark(path, REMOVED, self.version(path))

    def set_mark(self, path: str, part: str, value: str = "yes") -> None:
        with contextlib.suppress(FileExistsError):
            posix.symlink(value, with_parents(self.mark(path, part)))

    def show(self, path: str) -> None:
        self.clear_mark(path, REMOVED)

    def clear_mark(self, path: str, part: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            posix.unlink(self.mark(path, part))

    def current(self, path: str) -> str:
        """Where the file is that the script should see; empty if it sees none."""
        return self.kept(path) if self.only_kept(path) else path if kind(path) and not self.hidden(path) else ""

    def follow(self, path: str) -> str:
        """Links are followed here, since one may lead from the user's files into the shadow, or back."""
        for _ in range(40):
            link = self.current(path)
            if kind(link) != stat.S_IFLNK or within(path, "/proc"):
                break
            path = self.locate(os.path.join(os.path.dirname(path), posix.readlink(link)))
        return path

    def for_reading(self, name: Any, dir_fd: int | None = None, follow: bool = True) -> Any:
        if isinstance(name, int) or not self.in_use() or not (path := self.locate(name, dir_fd)):
            return name
        target = self.follow(path) if follow else path
        if self.only_kept(target):
            return self.kept(target)
        if self.hidden(target) or (self.diverted(path) and not target):
            raise failure(errno.ENOENT, name)
        return name if target in (path, "") else target
