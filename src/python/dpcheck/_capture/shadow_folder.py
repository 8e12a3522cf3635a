"""A folder laid over the user's files: it takes the script's checkpoints, and hides the ones that the script removes.

All state is on disk, since the script's processes share it. A new folder is real until a checkpoint is saved into it,
and then moves here whole, or a later run would resume from its remains.
"""

import contextlib
import errno
import os
import posix
import stat
from collections.abc import Callable
from typing import Any

from .real_files import (
    copy_once,
    failure,
    has_suffix,
    kind,
    locate,
    move_over,
    with_parents,
    within,
)

CACHES = {"__pycache__", ".cache", ".triton", ".nv"}
OUTSIDE, EARLIER, REMOVED, MADE = "@outside", "@earlier", "@removed", "@made"
HOLDS, MOVED, MADE_FOLDERS = "@holds", "@moved", "@made-folders"


class ShadowFolder:
    """`name` is what the script passed, and `path` is that name located."""

    def __init__(self, root: str, report: Callable[[str, str], None], base: str) -> None:
        self.root, self.base, self.report = os.path.realpath(root), os.path.realpath(base), report
        self.reported: set[tuple[int, str, str]] = set()
        self.held_before: dict[str, bool] = {}
        scratch = map(os.environ.get, ("TMPDIR", "TEMP", "TMP", "XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME"))
        folders = map(os.path.realpath, filter(None, ("/dev", "/proc", "/sys", "/tmp", *scratch)))
        self.exempt = [self.root, *(folder for folder in folders if not within(self.base, folder))]

    def kept(self, path: str, part: str = "") -> str:
        inside = path[len(self.base) :].lstrip("/") if within(path, self.base) else OUTSIDE + path
        return os.path.join(self.root, part, inside)

    def mark(self, path: str, part: str) -> str:
        """The tilde tells the mark of a folder from the folder of its files' marks."""
        return self.kept(path, part) + "~"

    def note(self, path: str, kept_at: str) -> None:
        if (os.getpid(), path, kept_at) not in self.reported:
            self.reported.add((os.getpid(), path, kept_at))
            self.report(path, kept_at)

    def in_use(self) -> bool:
        return posix.access(self.root, os.F_OK)

    def guards(self, path: str) -> bool:
        if not path or any(within(path, folder) for folder in self.exempt):
            return False
        parts = path[len(os.path.commonpath([path, self.base])) :].split("/")[:-1]
        return not any(part in CACHES or (part.startswith(".") and part.endswith("_cache")) for part in parts)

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

    def for_reading(self, name: Any, dir_fd: int | None = None, follow: bool = True) -> Any:
        if isinstance(name, int) or not self.in_use() or not (path := self.locate(name, dir_fd)):
            return name
        target = self.follow(path) if follow else path
        if self.only_kept(target):
            return self.kept(target)
        if self.hidden(target) or (self.diverted(path) and not target):
            raise failure(errno.ENOENT, name)
        return name if target in (path, "") else target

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
