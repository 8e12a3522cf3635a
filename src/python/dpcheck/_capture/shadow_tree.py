"""Listing, removing and moving, where some of the files are in the shadow folder."""

import errno
import os
import posix
import stat

from .real_files import PARTIAL, copy_over, failure, has_suffix, kind, move_over, within
from .shadow_folder import HOLDS, ShadowFolder
from .shadow_view import MOVED, REMOVED


class ShadowTree(ShadowFolder):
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
