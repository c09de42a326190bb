"""Immutable folders, named by the digest of their content and published by rename."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from pawl.errors import StageError
from pawl.store import atomic
from pawl.store.digests import LENGTH, files_in, signature, tree_digest
from pawl.store.locks import if_free

DRAFT = ".draft-"


class FolderStore:
    def __init__(self, root: Path) -> None:
        self._root = root
        root.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(root / ".lock")

    def path(self, name: str) -> Path:
        return self._root / name

    def holds(self, name: str) -> bool:
        """Whether the folder is there, with the content that its name promises. Asking counts as a use."""
        folder = self.path(name)
        with self._lock:
            if not folder.is_dir():
                return False
            os.utime(folder)
        return self.digest(folder, files_in(folder)) == name

    def require(self, name: str) -> None:
        if not self.holds(name):
            raise StageError(f"{self.path(name)} was damaged on disk. Run again, and it is made anew.")

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder to fill and `publish`. It is removed if it is not."""
        with ExitStack() as stack:
            with self._lock:
                self.sweep()
                scratch = Path(
                    stack.enter_context(TemporaryDirectory(prefix=DRAFT, dir=self._root, ignore_cleanup_errors=True))
                )
                stack.enter_context(FileLock(scratch / "lock"))
            (scratch / "content").mkdir()
            yield scratch / "content"

    def sweep(self) -> None:
        """Remove the drafts of processes that died."""
        with self._lock:
            for scratch in self._root.glob(f"{DRAFT}*"):
                with suppress(FileNotFoundError), if_free(FileLock(scratch / "lock")) as abandoned:
                    if abandoned:
                        shutil.rmtree(scratch, ignore_errors=True)

    def unused_since(self, moment: float) -> list[str]:
        with self._lock:
            return sorted(each.name for each in self._root.glob("[0-9a-f]" * LENGTH) if each.stat().st_mtime < moment)

    def remove(self, name: str, unused_since: float, links: Sequence[Path] = ()) -> bool:
        """Remove the folder and those that link to it, unless it was used since then. Says whether it did."""
        with self._lock:
            folder = self.path(name)
            if unused := folder.is_dir() and folder.stat().st_mtime < unused_since:
                for each in (*links, folder):
                    shutil.rmtree(each, ignore_errors=True)
        return unused

    def publish(self, draft: Path) -> str:
        files = files_in(draft)
        name = tree_digest(draft, files)
        with self._lock:
            if not self.holds(name):
                atomic.flush(files)
                for file in files:
                    file.chmod(0o444)
                shutil.rmtree(self.path(name), ignore_errors=True)
                os.utime(draft.rename(self.path(name)))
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
        """Files of other names in `target` stay."""
        linked = [target / file.relative_to(self.path(name)) for file in files_in(self.path(name))]
        if all(map(Path.exists, linked)) and self.digest(target, linked) == name:
            return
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
    (draft := Path(f"{target}.draft")).unlink(missing_ok=True)
    try:
        os.link(source, draft)
    except OSError:
        shutil.copyfile(source, draft)
    draft.replace(target)
    draft.unlink(missing_ok=True)  # A rename between two links to one file does nothing.
