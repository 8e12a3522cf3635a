"""What `os.scandir` returns, for a folder whose listing the shadow alters."""

import contextlib
import os
from typing import Any


class Entry:
    """An os.DirEntry, of which Python code can make none."""

    def __init__(self, name: Any, path: Any, located: str) -> None:
        self.name, self.path, self._located = name, path, located

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._located, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._located).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self._located)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._located) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._located) and (follow_symlinks or not self.is_symlink())


class Entries(contextlib.AbstractContextManager[Any]):
    def __init__(self, entries: list[Entry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> "Entries":
        return self

    def __next__(self) -> Entry:
        return next(self._entries)

    def close(self) -> None:
        self._entries = iter(())

    def __exit__(self, *error: object) -> None:
        self.close()
