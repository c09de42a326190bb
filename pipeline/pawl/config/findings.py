"""Something that a check found, and the key of the pipeline file that it belongs to."""

import re
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

from pawl.components.options import Location
from pawl.errors import InputError

Level = Literal["error", "warning", "note"]


class Finding(BaseModel, frozen=True):
    level: Level
    where: str
    message: str

    @classmethod
    def at(cls, where: Location, message: str, level: Level = "error") -> "Finding":
        keys = [key for key in where if key != "[key]"]
        if keys[:1] == ["stages"] and keys[2:3] == ["stage"]:
            del keys[2]
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys).removeprefix(".")
        return cls(level=level, where=path, message=message)

    def __str__(self) -> str:
        return f"{self.where}: {self.message}" if self.where else self.message


def distinct(findings: Iterable[Finding]) -> list[Finding]:
    """A retry inherits its stage's faults. Each is said once."""
    firsts: dict[tuple[str, str], Finding] = {}
    for finding in findings:
        firsts.setdefault((re.sub(r"\.retry\[\d+\]", "", finding.where), finding.message), finding)
    return list(firsts.values())


def refuse(findings: Iterable[Finding]) -> None:
    """Raises `InputError` with every error, if there is one."""
    if errors := [str(finding) for finding in distinct(findings) if finding.level == "error"]:
        raise InputError("\n".join(errors))
