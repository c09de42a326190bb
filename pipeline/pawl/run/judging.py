"""Finds what each gate compares with, and collects the verdicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pawl.components.kinds import Metric
from pawl.gates.scores import Scores
from pawl.gates.verdicts import Baseline, Gate, Verdict, judge, paired_gain
from pawl.run.sites import Site
from pawl.run.state import State
from pawl.run.workers import Workers
from pawl.store.digests import digest
from pawl.worker.setup import Setup


@dataclass(frozen=True)
class Judge:
    metrics: Mapping[str, Metric]
    state: State
    setup: Setup
    site: Site
    workers: Workers

    def scores(self, checkpoint: str) -> dict[str, Scores]:
        known, key = self.state.scores, (self._metrics_digest, checkpoint)
        if key not in known:
            known[key] = self.workers.scores(self.setup, self.site, self.metrics, checkpoint)
        return known[key]

    def verdicts(
        self, gates: Mapping[str, Gate], candidate: str, against: str, at_release: bool = False
    ) -> list[Verdict]:
        """`against` is for the gates that name no model."""
        scores = self.scores(candidate)
        return [
            judge(
                metric,
                gate,
                scores[metric],
                self._baseline(metric, gate.against or against, at_release) if gate.compares else None,
                self.metrics[metric].higher_is_better,
                at_release,
            )
            for metric, gate in gates.items()
        ]

    def baselines(self, verdicts: list[Verdict]) -> dict[str, Scores]:
        """For each gate that failed, what it compared with, or else the head's scores."""
        return {
            each.metric: self.scores(self.state.models[each.against] if each.against else self.state.head)[each.metric]
            for each in verdicts
            if each.status == "failed"
        }

    @cached_property
    def _metrics_digest(self) -> str:
        """A file that a metric reads may change between attempts, and old scores then compare with nothing."""
        return digest([self.setup.score_key(metric, checkpoint="") for metric in self.metrics.values()])

    def _baseline(self, metric: str, against: str, at_release: bool) -> Baseline:
        if against == "best":
            against = self._best(metric)
        elif against == "parent":
            # At the release the candidate is the head itself, so its parent is the checkpoint before.
            names = list(self.state.history)
            against = names[-2] if at_release else names[-1]
        return Baseline(against, self.scores(self.state.models[against])[metric])

    def _best(self, metric: str) -> str:
        """The latest checkpoint that gained significantly on the best before it."""
        series = {name: self.scores(checkpoint)[metric] for name, checkpoint in self.state.history.items()}
        best = "base"
        for name, scores in series.items():
            gain = paired_gain(scores, series[best], self.metrics[metric].higher_is_better)
            if not scores.flaw and (series[best].flaw or (gain and gain.low > 0)):
                best = name
        return best


def failures(verdicts: list[Verdict]) -> str | None:
    return " ".join(f"{verdict.reason}." for verdict in verdicts if verdict.status == "failed") or None
