"""Where a run stands: its head, the checkpoints behind it, and the artifacts that it has."""

from dataclasses import dataclass, field

from pawl.gates.scores import Scores
from pawl.results import RunResult, Summaries


@dataclass
class State:
    result: RunResult
    history: dict[str, str]
    """Base and each accepted checkpoint, oldest first, as name to digest."""
    models: dict[str, str]
    """What each model name means. A stage's name means the head after that stage."""
    artifacts: dict[str, str] = field(default_factory=dict)
    head_scores: Summaries = field(default_factory=dict)
    scores: dict[tuple[str, str], dict[str, Scores]] = field(default_factory=dict)
    """Those read so far, by the digests of the metrics and of the checkpoint."""

    @property
    def head(self) -> str:
        return self.result.checkpoint.digest
