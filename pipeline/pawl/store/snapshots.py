"""What an unfinished stage leaves to go on from: a file for each kept step, and its rewinds."""

import shutil
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from pawl.divergence import LOOK_BACK, SUSTAINED, Rewind
from pawl.store import atomic

_REWINDS = TypeAdapter(list[Rewind])


class Snapshots:
    """Only the holder of the stage's lock uses them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.draft = folder / "draft"

    def steps(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob("*.pt") if path.stem.isdecimal())

    def path(self, step: int) -> Path:
        return self._folder / f"{step}.pt"

    def publish(self, step: int) -> None:
        """Turn the draft into the newest snapshot."""
        atomic.flush([self.draft])
        self.draft.replace(self.path(step))
        # A rewind needs one from before any fault that has yet to show, and the next to grow that old.
        steps = [each for each in self.steps() if each <= step]  # Any others are of a later loop.
        old = [each for each in steps if each <= step - SUSTAINED - LOOK_BACK]
        for each in {*steps} - {step, *old[-1:], steps[len(old)]}:
            self.path(each).unlink()

    def rewinds(self) -> list[Rewind]:
        try:
            return _REWINDS.validate_json((self._folder / "rewinds.json").read_bytes())
        except FileNotFoundError:
            return []
        except ValidationError:
            self.clear()  # Without them the snapshots would go on at the wrong rate.
            return []

    def rewind(self, rewind: Rewind) -> None:
        # In this order, a crash between the two only means that the fault is met again.
        for step in self.steps():
            if step > rewind.kept:
                self.path(step).unlink()
        atomic.write_text(self._folder / "rewinds.json", _REWINDS.dump_json([*self.rewinds(), rewind]).decode())

    def recall(self, name: str) -> str | None:
        """What the snapshots and rewinds rest on. With neither, the stage starts afresh."""
        path = self._folder / f"{name}.txt"
        return path.read_text(encoding="utf-8") if path.exists() and (self.steps() or self.rewinds()) else None

    def keep(self, name: str, text: str) -> None:
        atomic.write_text(self._folder / f"{name}.txt", text)

    def parts(self, number: int) -> Path:
        """The folder for what the long draw of that number has finished."""
        return self._folder / f"draw-{number}"

    def clear(self) -> None:
        for step in self.steps():  # None may outlast the rewinds that it was made under.
            self.path(step).unlink()
        shutil.rmtree(self._folder, ignore_errors=True)
