"""One HTML page about a run, which needs no other file, no network and no script."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import BaseModel

from pawl.gates.scores import Scores
from pawl.gates.verdicts import Verdict
from pawl.lineage.history import History
from pawl.lineage.trails import AttemptTrail, RunTrail
from pawl.publish.charts import address, curve_chart, score_chart
from pawl.store import atomic

CURVES = ("reward", "loss", "eval", "task", "length", "entropy", "grad_norm")
MOST_CURVES, MOST_FLIPS, LARGEST_IMAGE = 5, 20, 2**21


class Written(BaseModel):
    path: Path
    run_id: str


@dataclass(frozen=True)
class Flip:
    prompt: Any
    gold: Any
    scores: tuple[float, float]
    answers: tuple[list[str], list[str]]


@dataclass(frozen=True)
class Flips:
    """The items whose scores differ between what a failed gate compared with and the candidate."""

    metric: str
    against: str
    worse: int
    better: int
    shown: list[Flip]
    """Those that fell most. None if the answers are private."""


@dataclass
class Details:
    learnt_tokens: float = 0
    sampled_tokens: float = 0
    curves: str | None = None
    images: dict[str, str] = field(default_factory=dict)
    flips: list[Flips] = field(default_factory=list)


def write_report(history: History, target: str | None, path: Path) -> Written:
    lineage = history.lineage(target)
    run = lineage.runs[-1]
    pages = Environment(loader=PackageLoader("pawl.publish", ""), autoescape=True, undefined=StrictUndefined)
    page = pages.get_template("report.html.jinja").render(
        lineage=lineage,
        run=run,
        details={attempt.name: _details(history, attempt) for attempt in run.attempts},
        score_charts={metric: chart for metric in run.base_scores if (chart := _score_chart(run, metric))},
    )
    atomic.write_text(path, page)
    history.keep(run.run_id, page, "report.html")
    return Written(path=path, run_id=run.run_id)


def flips(verdict: Verdict, before: Scores, after: Scores) -> Flips:
    sign = 1 if verdict.higher_is_better else -1
    pairs = {
        item: (old, new)
        for item, (old, new) in enumerate(zip(before.values, after.values, strict=False))
        if old is not None and new is not None and old != new
    }
    gains = {item: sign * (new - old) for item, (old, new) in pairs.items()}
    worse = sorted((item for item in gains if gains[item] < 0), key=gains.__getitem__)
    shown = [
        Flip(
            after.details[item].get("prompt"),
            after.details[item].get("answer"),
            pairs[item],
            (before.details[item].get("completions", []), after.details[item].get("completions", [])),
        )
        for item in worse[:MOST_FLIPS]
        if item < min(len(before.details), len(after.details))
    ]
    return Flips(verdict.metric, verdict.against or "its input", len(worse), len(gains) - len(worse), shown)


def _details(history: History, attempt: AttemptTrail) -> Details:
    details = Details()
    if (run_id := attempt.run_id) is None:
        return details
    figures, curve = history.figures(run_id), partial(history.curve, run_id)
    details.learnt_tokens = sum(value for _, value in curve("tokens"))
    sampled = [name for name in figures if name.endswith("sampled_tokens")]
    details.sampled_tokens = sum(value for name in sampled for _, value in curve(name))
    stepped = sorted(name for name, last_step in figures.items() if last_step)
    if chosen := ([name for name in CURVES if name in stepped] or stepped)[:MOST_CURVES]:
        details.curves = curve_chart({name: curve(name) for name in chosen}, attempt.accepted)
    for artifact in attempt.artifacts:
        for path, size in history.files(run_id, artifact).items():
            if path.endswith(".png") and size <= LARGEST_IMAGE and (content := history.file(run_id, path)):
                details.images[path] = address(content, "image/png")
    for verdict in (each for each in attempt.verdicts if each.status == "failed"):
        stored = [history.document(run_id, f"{side}/{verdict.metric}.json") for side in ("baselines", "scores")]
        if all(stored):
            details.flips.append(flips(verdict, *map(Scores.model_validate, stored)))
    return details


def _score_chart(run: RunTrail, metric: str) -> str | None:
    scored = [("base", run.base_scores, True), *((a.name, a.scores, a.accepted) for a in run.attempts if a.candidate)]
    points = [(name, score, kept) for name, each, kept in scored if metric in each and (score := each[metric].score)]
    return score_chart(metric, points) if points else None
