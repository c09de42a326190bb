"""Immutable folders, named by the digest of their content and published by rename."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from pawl.store import atomic
from pawl.store.digests import files_in, signature, tree_digest


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(parents=True, exist_ok=True)

    def path(self, name: str) -> Path:
        return self._root / name

    def holds(self, name: str) -> bool:
        """Whether the folder is there, with the content that its name promises."""
        folder = self.path(name)
        return folder.is_dir() and self.digest(folder, files_in(folder)) == name

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder to fill and `publish`. It is removed if it is not."""
        with TemporaryDirectory(prefix=".draft-", dir=self._root) as scratch:
            folder = Path(scratch, "content")
            folder.mkdir()
            yield folder

    def publish(self, draft: Path) -> str:
        files = files_in(draft)
        name = tree_digest(draft, files)
        with FileLock(self._root / ".lock"):
            if not self.holds(name):
                atomic.flush(files)
                for file in files:
                    file.chmod(0o444)
                shutil.rmtree(self.path(name), ignore_errors=True)
                draft.rename(self.path(name))
                self._remember(name)
        return name

    def copy_in(self, folder: Path, files: Sequence[Path]) -> str:
        """Copied and not linked, so that the owner of `folder` may go on changing it."""
        if self.holds(name := self.digest(folder, files)):
            return name
        with self.draft() as draft:
            for file in files:
                shutil.copyfile(file, draft / file.name)
            return self.publish(draft)

    def link_out(self, name: str, target: Path) -> None:
        sound = self.holds(name)
        shutil.copytree(self.path(name), target, copy_function=_link, dirs_exist_ok=True)
        if sound:
            self._remember(name)  # A new link changes a file's times.

    def digest(self, folder: Path, files: Sequence[Path]) -> str:
        if not (memo := self._memo(folder, files)).exists():
            atomic.write_text(memo, tree_digest(folder, files))
        return memo.read_text()

    def _remember(self, name: str) -> None:
        atomic.write_text(self._memo(self.path(name), files_in(self.path(name))), name)

    def _memo(self, folder: Path, files: Sequence[Path]) -> Path:
        """Holds the digest, so that weights are read again only when they may have changed."""
        return self._root / ".digests" / signature({file.relative_to(folder).as_posix(): file for file in files})


def _link(source: str, target: str) -> None:
    """A hard link costs no space, but cannot cross file systems."""
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
