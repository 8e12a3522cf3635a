"""A folder laid over the user's files: it takes the script's checkpoints, and hides the ones that the script removes.

All state is on disk, since the script's processes share it. A new folder is real until a checkpoint is saved into it,
and then moves here whole, or a later run would resume from its remains. `posix` has the functions that checkpoints.py
replaces in `os`, so nothing here is diverted a second time.
"""

import contextlib
import errno
import os
import posix
import shutil
import stat
from collections.abc import Callable
from typing import Any

SUFFIXES = {"pt", "pth", "pt2", "ptl", "ckpt", "chkpt", "checkpoint", "safetensors", "bin", "distcp"}
CACHES = {"__pycache__", ".cache", ".triton", ".nv"}
OUTSIDE, EARLIER, REMOVED, MADE, PARTIAL = "@outside", "@earlier", "@removed", "@made", "@partial-"
HOLDS, MOVED, MADE_FOLDERS = "@holds", "@moved", "@made-folders"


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

    def alters(self, folder: str) -> bool:
        return bool(kind(self.kept(folder)) or kind(self.kept(folder, REMOVED)))

    def names(self, folder: str) -> list[str]:
        """What the script should see in a folder."""
        names = [] if self.only_kept(folder) else posix.listdir(folder)
        if kind(self.kept(folder, REMOVED)):
            names = [name for name in names if not self.hidden(os.path.join(folder, name))]
        kept = posix.listdir(self.kept(folder)) if kind(self.kept(folder)) == stat.S_IFDIR else []
        kept = [name for name in kept if self.only_kept(os.path.join(folder, name)) and not name.startswith(PARTIAL)]
        return list(dict.fromkeys(names + kept))

    def files_under(self, folder: str) -> list[str]:
        found = []
        for path in (os.path.join(folder, name) for name in self.names(folder)):
            found += self.files_under(path) if kind(self.current(path)) == stat.S_IFDIR else [path]
        return found

    def remove(self, path: str, spare: bool = False) -> None:
        """`spare` hides even what is no checkpoint: the config.json in a checkpoint's folder belongs to it."""
        if self.must_stay(path) or (spare and self.guards(path) and self.existed(path)):
            self.hide(path)
        elif kind(path) and not self.hidden(path):
            if self.existed(path):
                self.allow(path, destroys=True)
            posix.unlink(path)
        if self.diverted(path):
            posix.unlink(self.kept(path))

    def remove_folder(self, path: str) -> None:
        if self.names(path):
            raise failure(errno.ENOTEMPTY, path)
        if kind(path) and posix.listdir(path):
            self.hide(path)
        elif kind(path):
            posix.rmdir(path)
        self.clear_mark(path, MOVED)
        self.clear_mark(path, HOLDS)

    def move_file(self, source: str, target: str, spare: bool = False) -> None:
        stays = self.must_stay(source) or (spare and self.guards(source) and self.existed(source))
        saved = stays or self.diverted(source)
        checkpoint = has_suffix(target) or self.is_checkpoint(self.current(source))
        if self.covers(target) or ((saved or checkpoint) and self.guards(target)) or (saved and kind(target)):
            destination = self.divert(target, checkpoint)
        else:
            self.allow(destination := target, destroys=True)
        # The source may just have moved with its folder.
        current, stays = self.current(source), stays and kind(source) != 0
        if stays:
            self.hide(source)
        elif self.existed(source):
            self.allow(source, destroys=True)
        if stays and current == source:
            copy_over(current, destination)
        else:
            move_over(current, destination)
        self.remove(source)

    def move_folder(self, source: str, target: str) -> None:
        if within(self.root, source):
            raise OSError(errno.EBUSY, "the script renames a folder that holds --out; choose another", source)
        guarded = self.guards(source) or self.guards(target)
        if (
            self.alters(source)
            or self.alters(target)
            or self.moved(os.path.dirname(target))
            or (guarded and any(map(self.is_checkpoint, self.files_under(source))))
        ):
            return self.move_each(source, target)
        posix.rename(source, target)
        if guarded:
            self.note(target, "")

    def move_each(self, source: str, target: str) -> None:
        if not kind(target) and not self.moved(target):
            self.make_folder(target, stat.S_IMODE(posix.stat(self.current(source)).st_mode))
        self.show(target)
        for name in self.names(source):
            old, new = os.path.join(source, name), os.path.join(target, name)
            if kind(self.current(old)) == stat.S_IFDIR:
                self.move_each(old, new)
            else:
                self.move_file(old, new, spare=True)
        self.remove_folder(source)
