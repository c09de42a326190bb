"""A model card from a lineage. It may be published, so it names no folder, prompt or answer."""

import json
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

from huggingface_hub import ModelCardData

from pawl.gates.scores import Summary
from pawl.lineage.markdown import escaped, table
from pawl.lineage.trails import Lineage

SHOWN_OPTIONS = ("data", "steps", "epochs", "batch_size", "lr", "lora.rank", "reward.uses", "loss.uses")


def model_card(lineage: Lineage, precision: str, chat: Mapping[str, Any]) -> str:
    origin = lineage.runs[0].origin
    is_folder = PurePath(origin).is_absolute()
    hub_id = None if is_folder or origin.startswith("models:") else origin.partition("@")[0]
    facts = ModelCardData(base_model=hub_id, library_name="transformers", pipeline_tag="text-generation", tags=["pawl"])
    parts = [
        f"---\n{facts.to_yaml()}\n---",
        f"# {escaped(lineage.runs[-1].name)}",
        f"Post-trained from {escaped(PurePath(origin).name if is_folder else origin)} with Pawl, and stored in "
        f"{precision}. It is the checkpoint `{lineage.digest}` of the MLflow run `{lineage.runs[-1].run_id}`. "
        "The base model's licence and limits still apply.",
        *(f"It is registered as {escaped(version)}." for version in lineage.registered),
        *_prompting(chat),
        *_training(lineage),
        *_scores(lineage),
        "## Software",
        table(["Package", "Version"], lineage.runs[-1].versions.items()),
    ]
    return "\n\n".join(parts) + "\n"


def _with_interval(summary: Summary | None) -> str:
    score = summary.score if summary else None
    return f"{score.value:.3f} ({score.low:.3f} to {score.high:.3f})" if score else "-"


def _prompting(chat: Mapping[str, Any]) -> Iterator[str]:
    if system := chat.get("system"):
        yield f"It was trained and measured with this system prompt: {escaped(system)}"
    if arguments := chat.get("template_args"):
        yield f"Its chat template was given these arguments: {escaped(json.dumps(arguments))}"


def _training(lineage: Lineage) -> Iterator[str]:
    steps = [(run, attempt) for run, attempt in lineage.steps() if attempt.candidate]
    stages = []
    for run, attempt in steps:
        shown = {key: value for key in SHOWN_OPTIONS if (value := attempt.options.get(key, "null")) != "null"}
        options = ", ".join(f"{key.removesuffix('.uses')} {value}" for key, value in shown.items())
        stages.append([f"{run.started:%Y-%m-%d}", attempt.name, attempt.uses, options])
    yield from ("## Training", table(["Date", "Stage", "Method", "Options"], stages))
    data = {(name, run.data[name].rows, digest): None for run, each in steps for name, digest in each.data.items()}
    if data:
        yield from ("It was trained or measured on this data:", table(["Data", "Rows", "Digest"], data))


def _scores(lineage: Lineage) -> Iterator[str]:
    run = lineage.runs[-1]
    path = run.path_to(lineage.digest)
    before, after = dict(run.base_scores), dict(path[-1].scores)
    maker = next(attempt.stage for attempt in path if attempt.candidate == lineage.digest)
    for attempt in (attempt for attempt in run.attempts if maker in attempt.evaluations):
        before |= attempt.evaluations["base"]
        after |= attempt.evaluations[maker]
    if after:
        rows = ([name, _with_interval(before.get(name)), _with_interval(after[name])] for name in after)
        yield "## Scores"
        yield "With 95% intervals, before any cast. Metrics that gated the stages took part in choosing this model."
        yield table(["Metric", "Start of the last run", "This model"], rows)
