"""What an unfinished stage leaves to go on from: a file for each kept step, and its rewinds."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from pawl import ranks
from pawl.divergence import LOOK_BACK, SUSTAINED, Rewind
from pawl.store import atomic

_REWINDS = TypeAdapter(list[Rewind])


class Snapshots:
    """Only the holder of the stage's lock uses them. Each rank writes a file a step, and the first does so last."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder if ranks.size() == 1 else folder / f"ranks-{ranks.size()}"
        self._suffix = f".{ranks.rank()}" if ranks.rank() else ""
        self.draft = self._folder / f"draft{self._suffix}"

    @ranks.on_first
    def steps(self) -> list[int]:
        return self._steps()

    def path(self, step: int) -> Path:
        return self._folder / f"{step}{self._suffix}.pt"

    def publish(self, step: int) -> None:
        """Turn the draft into the newest snapshot. It may be called in the background."""
        written = False
        try:
            atomic.flush([self.draft])
            if ranks.rank():
                self.draft.replace(self.path(step))
            written = True
        finally:
            whole = all(ranks.gather(written, in_background=True))
        if ranks.rank() or not whole:
            return
        self.draft.replace(self.path(step))
        # A rewind needs one from before any fault that has yet to show, and the next to grow that old.
        steps = [each for each in self._steps() if each <= step]  # Any others are of a later loop.
        old = [each for each in steps if each <= step - SUSTAINED - LOOK_BACK]
        self._remove({*steps} - {step, *old[-1:], steps[len(old)]})

    @ranks.on_first
    def remove(self, step: int) -> None:
        self._remove([step])

    @ranks.on_first
    def rewinds(self) -> list[Rewind]:
        try:
            return _REWINDS.validate_json((self._folder / "rewinds.json").read_bytes())
        except FileNotFoundError:
            return []
        except ValidationError:
            self.clear()  # Without them the snapshots would go on at the wrong rate.
            return []

    @ranks.on_first
    def rewind(self, rewind: Rewind) -> None:
        # In this order, a crash between the two only means that the fault is met again.
        self._remove(step for step in self._steps() if step > rewind.kept)
        atomic.write_text(self._folder / "rewinds.json", _REWINDS.dump_json([*self.rewinds(), rewind]).decode())

    @ranks.on_first
    def recall(self, name: str) -> str | None:
        """What the snapshots and rewinds rest on. With neither, the stage starts afresh."""
        path = self._folder / f"{name}.txt"
        return path.read_text(encoding="utf-8") if path.exists() and (self._steps() or self.rewinds()) else None

    @ranks.on_first
    def keep(self, name: str, text: str) -> None:
        atomic.write_text(self._folder / f"{name}.txt", text)

    def parts(self, number: int) -> Path:
        """The folder for what the long draw of that number has finished."""
        return self._folder / f"draw-{number}"

    @ranks.on_first
    def clear(self) -> None:
        for path in self._folder.rglob("*.pt"):  # None may outlast the rewinds that it was made under.
            path.unlink()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _steps(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob("*.pt") if path.stem.isdecimal())

    def _remove(self, steps: Iterable[int]) -> None:
        for step in steps:
            for path in (self._folder / f"{step}.pt", *self._folder.glob(f"{step}.*.pt")):
                path.unlink(missing_ok=True)
