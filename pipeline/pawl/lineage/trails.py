"""What MLflow says of runs. `pawl lineage --json` prints a `Lineage`."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from pydantic import BaseModel, Field

from pawl.components.options import DataRef
from pawl.results import AttemptResult, ReleaseResult, Summaries
from pawl.store.rows import DataSet


class Listed(BaseModel):
    run_id: str
    name: str
    status: str
    started: datetime
    seconds: float | None
    output: str | None
    metrics: dict[str, float]
    """Of the head."""
    release: str | None


class AttemptTrail(AttemptResult):
    name: str
    stage: str
    uses: str
    run_id: str | None = None
    input: str | None = None
    options: dict[str, str] = Field(default_factory=dict)
    data: dict[str, str] = Field(default_factory=dict)
    """The digest of each data set that it read or was measured on."""

    @property
    def data_names(self) -> list[str]:
        """Of its own option `data`."""
        return DataRef(self.options.get("data", "")).names

    @property
    def accepted(self) -> bool:
        return self.reason is None


class RunTrail(Listed):
    base: str
    origin: str
    versions: dict[str, str]
    platform: str
    reason: str | None
    data: dict[str, DataSet]
    base_scores: Summaries
    attempts: list[AttemptTrail]
    decision: ReleaseResult | None

    @property
    def head(self) -> str:
        made = [each.candidate for each in self.attempts if each.accepted and each.candidate]
        return self.output or [self.base, *made][-1]

    def branches(self) -> list[tuple[str, str | None, list[AttemptTrail]]]:
        """Base and each accepted attempt, with its checkpoint and the rejected attempts that came next."""
        found: list[tuple[str, str | None, list[AttemptTrail]]] = [("base", self.base, [])]
        for attempt in self.attempts:
            if attempt.accepted:
                found.append((attempt.name, attempt.candidate, []))
            else:
                found[-1][2].append(attempt)
        return found

    def path_to(self, digest: str) -> list[AttemptTrail]:
        """The accepted attempts, up to the last that left the head at `digest`."""
        head, path, length = self.base, [each for each in self.attempts if each.accepted], 0
        for number, attempt in enumerate(path, 1):
            head = attempt.candidate or head
            length = number if head == digest else length
        return path[:length]


class Registered(BaseModel):
    uri: str
    forced: bool
    rolled_back: bool

    def __str__(self) -> str:
        return f"{self.uri}{', by a forced release' * self.forced}{', since rolled back' * self.rolled_back}"


class Lineage(BaseModel):
    target: str
    digest: str
    runs: list[RunTrail]
    """Oldest first. Each starts from a checkpoint of the one before."""
    registered: list[Registered]
    """The registry versions that have these weights."""

    def steps(self) -> Iterator[tuple[RunTrail, AttemptTrail]]:
        """The accepted attempts that lead to the checkpoint."""
        ends = [*(run.base for run in self.runs[1:]), self.digest]
        return ((run, each) for run, end in zip(self.runs, ends, strict=True) for each in run.path_to(end))


class Rollback(BaseModel):
    uri: str
    from_version: int
    version: int


class Runs(BaseModel):
    runs: list[Listed]
    differences: dict[str, list[str | None]] = {}
    """Of runs that are compared: each setting that is not the same in all, with its value in each."""


def differences(trails: Sequence[RunTrail]) -> dict[str, list[str | None]]:
    each = list(map(_settings, trails))
    columns = {key: [settings.get(key) for settings in each] for settings in each for key in settings}
    return {key: values for key, values in columns.items() if len(set(values)) > 1}


def _settings(trail: RunTrail) -> dict[str, str]:
    settings = {"base": trail.base, "platform": trail.platform}
    settings |= {f"version of {name}": version for name, version in trail.versions.items()}
    settings |= {f"data.{name}": data.digest for name, data in trail.data.items()}
    for attempt in trail.attempts:
        settings[attempt.name] = "accepted" if attempt.accepted else "rolled back"
        settings |= {f"{attempt.name}.{key}": value for key, value in attempt.options.items()}
    return settings
