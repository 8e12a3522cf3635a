"""Decides which of the script's writes go to the shadow folder: its checkpoints, and whatever belongs to one.

A new folder is real until a checkpoint is saved into it, and then moves there whole, or a later run would resume from
its remains.
"""

import contextlib
import errno
import os
import posix
import stat
from collections.abc import Callable
from typing import Any

from .real_files import copy_once, failure, has_suffix, kind, move_over, with_parents, within
from .shadow_view import MOVED, ShadowView

CACHES = {"__pycache__", ".cache", ".triton", ".nv"}
EARLIER, MADE, HOLDS, MADE_FOLDERS = "@earlier", "@made", "@holds", "@made-folders"


class ShadowFolder(ShadowView):
    def __init__(self, root: str, report: Callable[[str, str], None], base: str) -> None:
        """`report(path, kept_at)` hears of each file once in a process; `kept_at` is empty if it was really changed."""
        super().__init__(root, base)
        self.report = report
        self.reported: set[tuple[int, str, str]] = set()
        self.held_before: dict[str, bool] = {}
        scratch = map(os.environ.get, ("TMPDIR", "TEMP", "TMP", "XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME"))
        folders = map(os.path.realpath, filter(None, ("/dev", "/proc", "/sys", "/tmp", *scratch)))
        self.exempt = [self.root, *(folder for folder in folders if not within(self.base, folder))]

    def note(self, path: str, kept_at: str) -> None:
        if (os.getpid(), path, kept_at) not in self.reported:
            self.reported.add((os.getpid(), path, kept_at))
            self.report(path, kept_at)

    def guards(self, path: str) -> bool:
        if not path or any(within(path, folder) for folder in self.exempt):
            return False
        parts = path[len(os.path.commonpath([path, self.base])) :].split("/")[:-1]
        return not any(part in CACHES or (part.startswith(".") and part.endswith("_cache")) for part in parts)

    def existed(self, path: str) -> bool:
        return kind(path) in (stat.S_IFREG, stat.S_IFLNK) and not kind(self.mark(path, MADE))

    def is_checkpoint(self, path: str) -> bool:
        """By its name, or by how torch.save's two formats begin: as a zip archive, or as a pickle."""
        if has_suffix(path):
            return kind(path) in (stat.S_IFREG, stat.S_IFLNK)
        if kind(path) != stat.S_IFREG or not posix.access(path, os.R_OK):
            return False
        with open(posix.open(path, os.O_RDONLY), "rb") as file:
            return file.read(4).startswith((b"PK\x03\x04", b"\x80"))

    def beside_checkpoint(self, path: str) -> bool:
        """What is in a checkpoint's folder belongs to it. The base folder has the rest of the project too."""
        folder = os.path.dirname(path)
        if folder == self.base or not self.guards(path):
            return False
        if self.moved(folder) or kind(self.mark(folder, HOLDS)):
            return True
        if folder not in self.held_before:
            names = posix.listdir(folder) if posix.access(folder, os.R_OK) else []
            files = (os.path.join(folder, name) for name in names if has_suffix(name) or "." not in name)
            self.held_before[folder] = any(self.existed(file) and self.is_checkpoint(file) for file in files)
        return self.held_before[folder]

    def must_stay(self, path: str) -> bool:
        if not self.existed(path):
            return False
        if self.hidden(path):
            return True
        if self.guards(path):
            return self.diverted(path) or self.is_checkpoint(path) or self.beside_checkpoint(path)
        return self.diverted(path) and posix.lstat(path).st_size > 0  # an empty one is from mkstemp

    def divert(self, path: str, checkpoint: bool = False) -> str:
        folder = os.path.dirname(path)
        if (checkpoint or has_suffix(path)) and folder != self.base and self.guards(path):
            self.set_mark(folder, HOLDS)
            self.take_folder(folder)
        self.note(path, self.kept(path))
        return with_parents(self.kept(path))

    def made_mark(self, folder: str) -> str:
        """By its inode, which follows it through a renaming."""
        status = posix.lstat(folder)
        return os.path.join(self.root, MADE_FOLDERS, f"{status.st_dev}-{status.st_ino}")

    def make_folder(self, path: str, mode: int) -> None:
        if self.moved(os.path.dirname(path)) and not kind(path):
            return self.keep_folder(path)
        posix.mkdir(path, mode)
        if self.guards(os.path.join(path, "file")):
            with contextlib.suppress(FileExistsError, FileNotFoundError):
                posix.symlink("yes", with_parents(self.made_mark(path)))

    def keep_folder(self, path: str) -> None:
        with_parents(os.path.join(self.kept(path), "file"))
        self.set_mark(path, MOVED)

    def take_folder(self, folder: str) -> None:
        """Moves a folder that the script has made. Another rank may be doing the same."""
        with contextlib.suppress(FileNotFoundError):
            if not kind(self.made_mark(folder)) or within(self.root, folder):
                return
            self.keep_folder(folder)
            for name in posix.listdir(folder):
                with contextlib.suppress(FileNotFoundError):
                    self.take(os.path.join(folder, name))
            if not within(posix.getcwd(), folder):
                with contextlib.suppress(OSError):  # it holds something that the script did not make
                    posix.rmdir(folder)

    def take(self, path: str) -> None:
        if kind(path) == stat.S_IFDIR:
            if not self.hidden(path):
                self.take_folder(path)
        elif kind(path) in (stat.S_IFREG, stat.S_IFLNK) and not (self.existed(path) and self.is_checkpoint(path)):
            if self.diverted(path) or self.hidden(path):
                posix.unlink(path)
            else:
                move_over(path, self.kept(path))
                self.note(path, self.kept(path))

    def allow(self, path: str, destroys: bool) -> None:
        """Comes before the script really changes a file."""
        if not self.guards(path) or not posix.access(path if kind(path) else os.path.dirname(path), os.W_OK):
            return
        if not kind(path):
            self.set_mark(path, MADE)
        elif destroys and self.existed(path):
            copy_once(path, self.kept(path, EARLIER))
        self.note(path, "")

    def writable(self, name: Any, dir_fd: int | None = None) -> str:
        """The path of the plain file that writing would change or make; empty for a device, say, or a folder."""
        path = "" if isinstance(name, int) else self.follow(self.locate(name, dir_fd))
        if self.hidden(os.path.dirname(path)):
            raise failure(errno.ENOENT, name)
        return path if not within(path, self.root) and kind(self.current(path)) in (0, stat.S_IFREG) else ""

    def covers(self, path: str) -> bool:
        """Whether anything written to this path is diverted."""
        return self.diverted(path) or self.hidden(path) or self.must_stay(path) or self.beside_checkpoint(path)

    def for_saving(self, name: Any) -> Any:
        path = self.writable(name)
        protected = path and (self.guards(path) or self.current(path) or kind(path))
        return self.divert(path, checkpoint=True) if protected else name

    def for_opening(self, name: Any, flags: int, binary: bool, dir_fd: int | None = None) -> Any:
        if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
            return self.for_reading(name, dir_fd, follow=not flags & os.O_NOFOLLOW)
        if not (path := self.writable(name, dir_fd)):
            return name
        current = self.current(path)
        if current and flags & os.O_EXCL:
            raise failure(errno.EEXIST, name)
        if not current and not flags & os.O_CREAT:
            raise failure(errno.ENOENT, name)
        precious = binary and self.guards(path) and (has_suffix(path) or self.existed(path))
        if not (precious or self.covers(path)):
            self.allow(path, destroys=bool(flags & os.O_TRUNC or not flags & os.O_APPEND))
            return path
        if current == path and not flags & os.O_TRUNC:
            copy_once(path, self.kept(path))
        return self.divert(path)
