"""What an attempt leaves behind, and what a run returns. `pawl run --json` prints a `RunResult`."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from pawl.config.findings import Finding
from pawl.gates.scores import Summary
from pawl.gates.verdicts import Verdict
from pawl.store.rows import DataSet
from pawl.store.tokens import Tokenized

Summaries = dict[str, Summary]
"""By the name of the metric."""
DIED = "Its process died. Run the same command again to resume."


class Outcome(BaseModel, ser_json_inf_nan="constants"):
    """What a stage made. It is cached, and judged afresh each time."""

    checkpoint: str | None = None
    """`None` if the stage saved no weights."""
    artifacts: dict[str, str] = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)
    figures: dict[str, float] = Field(default_factory=dict)
    curves: list[tuple[int, dict[str, float]]] = Field(default_factory=list)
    """The figures of each step."""
    evaluations: dict[str, Summaries] = Field(default_factory=dict)
    """By the name of the checkpoint."""


class ModelSize(BaseModel, frozen=True):
    parameters: int
    embeddings: int
    """Of the parameters, those of the embeddings and the head."""
    layers: int
    hidden: int
    intermediate: int
    key_values_per_token: int
    context: int

    def activation_bytes(self, width: int) -> int:
        """What the backward pass keeps of a token, uncompiled, at `width` bytes a number."""
        return self.layers * (16 * self.hidden + width * (6 * self.hidden + 4 * self.intermediate))


class Inspection(BaseModel, frozen=True):
    """A model's size, and how the data that it was shown comes out."""

    size: ModelSize
    tokenized: list[Tokenized]


class AttemptResult(BaseModel):
    candidate: str | None = None
    reason: str | None = None
    """Why it was rolled back. `None` if it was accepted."""
    verdicts: list[Verdict] = Field(default_factory=list)
    log: Path
    cached: bool = False
    seconds: float = 0.0
    scores: Summaries = Field(default_factory=dict)
    notes: list[str] = Field(default_factory=list)
    artifacts: dict[str, Path] = Field(default_factory=dict)
    evaluations: dict[str, Summaries] = Field(default_factory=dict)


class StageResult(BaseModel):
    name: str
    uses: str
    status: Literal["accepted", "rolled_back", "skipped"] = "skipped"
    cached: bool = False
    input: str | None = None
    output: str | None = None
    """The head after the stage."""
    metrics: dict[str, float | None] = Field(default_factory=dict)
    """Of that head."""
    attempts: list[AttemptResult] = Field(default_factory=list)


class Checkpoint(BaseModel):
    digest: str
    path: Path


class ReleaseResult(BaseModel):
    status: Literal["released", "held", "unchanged"]
    uri: str
    version: int | None = None
    """The version that the alias points to now."""
    reason: str | None = None
    verdicts: list[Verdict] = Field(default_factory=list)


class RunResult(BaseModel):
    run_id: str
    name: str
    status: Literal["running", "completed", "failed"] = "running"
    reason: str | None = None
    checkpoint: Checkpoint
    """The head."""
    data: dict[str, DataSet] = Field(default_factory=dict)
    findings: list[Finding] = Field(default_factory=list)
    """What the checks before the run had to say."""
    base_scores: Summaries = Field(default_factory=dict)
    stages: list[StageResult]
    release: ReleaseResult | None = None
    tracking_uri: str
    """Without its password."""


def values(summaries: Summaries) -> dict[str, float | None]:
    return {name: summary.score.value if summary.score else None for name, summary in summaries.items()}


def attempt_name(stage_name: str, number: int) -> str:
    """`number` counts from 1."""
    return stage_name if number == 1 else f"{stage_name} (retry {number - 1})"
