"""Makes Python's own file functions, in `io`, `os` and `shutil`, see the user's files through the shadow folder.

This is imported at the start of every Python process of the script, so it imports nothing slow.
"""

import builtins
import contextlib
import errno
import functools
import io
import os
import posix
import shutil
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .dir_entries import Entries, Entry
from .real_files import copy_over, failure, has_suffix, kind, with_parents, within
from .shadow_tree import ShadowTree

Function = Callable[..., Any]
_shadow: ShadowTree


def protect(shadow: ShadowTree) -> None:
    global _shadow
    _shadow = shadow
    if isinstance(builtins.open, _Replacement):
        return
    builtins.open = _replace(io, "open", _open)
    _replace(shutil, "rmtree", _rmtree)
    for names, handler in (
        ("stat lstat readlink access chmod chown utime listxattr getxattr setxattr", _inspect),
        ("remove unlink", _remove),
        ("rename replace", _rename),
        ("link symlink", _link),
        ("listdir scandir", _list),
        ("open", _open_descriptor),
        ("truncate", _truncate),
        ("mkdir", _mkdir),
        ("rmdir", _rmdir),
        ("chdir", _chdir),
    ):
        for name in names.split():
            _replace(os, name, handler)
    # Python 3.10's pathlib keeps its own references, and a .pth file may have imported it already.
    if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):
        for name in vars(accessor):
            if isinstance(replacement := getattr(io if name == "open" else os, name, None), _Replacement):
                setattr(accessor, name, replacement)


class _Replacement:
    """Like a built-in function, and unlike one in Python, it does not become a method when a class holds it."""

    def __init__(self, module: str, original: Function, handler: Function) -> None:
        functools.update_wrapper(self, original)
        self.__module__, self._name = module, original.__name__
        self._call = functools.partial(handler, original)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._name


def _replace(module: Any, name: str, handler: Function) -> Any:
    original = getattr(module, name)
    replacement = _Replacement(module.__name__, original, handler)
    for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in abilities:  # shutil asks these before it uses an option
            abilities.add(replacement)
    setattr(module, name, replacement)
    return replacement


def _open(original: Function, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    def opener(name: Any, flags: int) -> int:
        with _named(name):
            return posix.open(_shadow.for_opening(name, flags, binary="b" in mode), flags, 0o666)

    # Through an opener the file keeps the name that the script gave. The script's own opener will call os.open.
    if len(args) < 6 and kwargs.get("opener") is None:
        kwargs["opener"] = opener
    return original(file, mode, *args, **kwargs)


@contextlib.contextmanager
def _named(name: Any) -> Iterator[None]:
    """Errors name the file as the script did."""
    try:
        yield
    except OSError as error:
        if error.filename == _shadow.locate(name):
            error.filename = os.fspath(name)
        raise


def _open_descriptor(original: Function, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> Any:
    binary = bool(flags & (os.O_WRONLY | os.O_RDWR)) and has_suffix(_shadow.locate(path, dir_fd))
    with _named(path):
        return original(_shadow.for_opening(path, flags, binary, dir_fd), flags, mode, dir_fd=dir_fd)


def _truncate(original: Function, path: Any, length: int) -> None:
    original(_shadow.for_opening(path, os.O_WRONLY, binary=False), length)


def _inspect(original: Function, path: Any = None, *args: Any, **kwargs: Any) -> Any:
    follow = kwargs.get("follow_symlinks", original not in (posix.lstat, posix.readlink))
    try:
        path = _shadow.for_reading(path, kwargs.get("dir_fd"), follow)
    except FileNotFoundError:
        if original is posix.access:
            return False
        raise
    return original(path, *args, **kwargs)


def _seen(name: Any, dir_fd: int | None) -> tuple[str, int]:
    """The path, and the kind of file that the script should see there."""
    path = "" if isinstance(name, int) else _shadow.locate(name, dir_fd)
    if not _shadow.diverted(path) and (_shadow.hidden(path) or _shadow.hidden(os.path.dirname(path))):
        raise failure(errno.ENOENT, name)
    return path, kind(_shadow.current(path))


def _remove(original: Function, path: Any, *, dir_fd: int | None = None) -> None:
    located, seen = _seen(path, dir_fd)
    if seen in (stat.S_IFREG, stat.S_IFLNK):
        _shadow.remove(located)
    else:
        original(path, dir_fd=dir_fd)


def _rmdir(original: Function, path: Any, *, dir_fd: int | None = None) -> None:
    located, seen = _seen(path, dir_fd)
    if seen == stat.S_IFDIR and _shadow.in_use():
        _shadow.remove_folder(located)
    else:
        original(path, dir_fd=dir_fd)


def _mkdir(original: Function, path: Any, mode: int = 0o777, *, dir_fd: int | None = None) -> None:
    located = _shadow.locate(os.fsdecode(path).rstrip("/"), dir_fd)
    if _shadow.hidden(os.path.dirname(located)):
        raise failure(errno.ENOENT, path)
    if _shadow.only_kept(located):
        raise failure(errno.EEXIST, path)
    if kind(located) == stat.S_IFDIR and _shadow.hidden(located):
        _shadow.show(located)
    elif located:
        with _named(path):
            _shadow.make_folder(located, mode)
    else:
        original(path, mode, dir_fd=dir_fd)


def _chdir(original: Function, path: Any) -> None:
    """Relative names need a real folder to start from."""
    if _shadow.moved(folder := _shadow.follow(_shadow.locate(path))):
        with_parents(os.path.join(path := folder, "file"))
    original(path)


def _rmtree(original: Function, path: Any, *args: Any, **kwargs: Any) -> None:
    folder = _shadow.locate(path, kwargs.get("dir_fd"))
    if kind(_shadow.current(folder)) == stat.S_IFDIR:
        if within(_shadow.root, folder):
            raise OSError(errno.EBUSY, "the script removes a folder that holds --out; choose another", os.fspath(path))
        for file in _shadow.files_under(folder):
            if _shadow.guards(file) and _shadow.existed(file):
                _shadow.remove(file, spare=True)
    original(path, *args, **kwargs)


def _rename(original: Function, src: Any, dst: Any, **folders: int | None) -> None:
    source, seen = _seen(src, folders.get("src_dir_fd"))
    target = _shadow.locate(dst, folders.get("dst_dir_fd"))
    there = kind(_shadow.current(target))
    if _shadow.hidden(os.path.dirname(target)):
        raise failure(errno.ENOENT, dst)
    if not target and _shadow.diverted(source):
        raise failure(errno.ENOENT, dst)
    if seen and source == target:
        return
    if seen in (stat.S_IFREG, stat.S_IFLNK) and target:
        if there == stat.S_IFDIR:
            raise failure(errno.EISDIR, dst)
        return _shadow.move_file(source, target)
    if seen == stat.S_IFDIR and target and there in (0, stat.S_IFDIR) and not within(target, source):
        if there and _shadow.names(target):
            raise failure(errno.ENOTEMPTY, dst)
        return _shadow.move_folder(source, target)
    original(src, dst, **folders)


def _link(original: Function, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
    path = _shadow.locate(dst, kwargs.get("dir_fd", kwargs.get("dst_dir_fd")))
    source = "" if original is posix.symlink else _shadow.for_reading(src, kwargs.get("src_dir_fd"))
    if _shadow.current(path):
        raise failure(errno.EEXIST, dst)
    if _shadow.covers(path) or (_shadow.guards(path) and has_suffix(path)) or (path and source not in ("", src)):
        # A second name for the user's file would let a later save through to it.
        if source:
            kept = _shadow.divert(path)
            return copy_over(_shadow.current(_shadow.follow(_shadow.locate(src, kwargs.get("src_dir_fd")))), kept)
        return posix.symlink(src, _shadow.divert(path))
    original(src, dst, *args, **kwargs)
    if _shadow.guards(path):
        _shadow.note(path, "")


def _list(original: Function, path: Any = None) -> Any:
    given = "." if path is None else path
    folder = _shadow.follow(_shadow.locate(given)) if _shadow.in_use() else ""
    if _shadow.hidden(folder):
        raise failure(errno.ENOENT, given)
    if kind(_shadow.current(folder)) != stat.S_IFDIR or not _shadow.alters(folder):
        return original(path)
    prefix = "" if isinstance(given, int) else os.fspath(given)
    spell: Function = os.fsencode if isinstance(prefix, bytes) else os.fsdecode
    names = _shadow.names(folder)
    if original is posix.listdir:
        return [spell(name) for name in names]
    return Entries([Entry(spell(n), os.path.join(prefix, spell(n)), os.path.join(folder, n)) for n in names])
