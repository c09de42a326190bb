"""Runs a stage or a metric on a tiny model, in this process, as a worker would. It needs no network or server."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from pawl.components.kinds import Metric, Sampler, Stage
from pawl.components.options import DataRef, ModelRef, find
from pawl.data.chat import Chat
from pawl.data.prepare import Preparer
from pawl.data.sources import Source
from pawl.engine.loading import load_model
from pawl.errors import InputError, unknown
from pawl.gates.scores import Scores
from pawl.store.digests import files_in
from pawl.store.models import import_folder
from pawl.store.workspace import Workspace
from pawl.testing.models import tiny_model
from pawl.worker.context import Context
from pawl.worker.execute import execute
from pawl.worker.hardware import detect
from pawl.worker.jobs import StageJob
from pawl.worker.setup import Setup

__all__ = ["StageRun", "run_metric", "run_stage", "tiny_model"]
Data = Mapping[str, Sequence[Mapping[str, Any]] | str | Path]
"""By name, rows or the path of a data file."""
Files = Mapping[str, Mapping[str, bytes]]
"""By the name of the artifact, each file's path and content."""
NOTHING: Mapping[str, Any] = {}


@dataclass(frozen=True)
class StageRun:
    before: Any
    after: Any
    """Both are `transformers` models. This one is `None` if the stage saved nothing."""
    figures: dict[str, float]
    curves: dict[str, list[float]]
    notes: list[str]
    artifacts: Files


def run_stage(
    stage: Stage | Mapping[str, Any],
    data: Data = NOTHING,
    *,
    model: Path | None = None,
    artifacts: Files = NOTHING,
    seed: int = 0,
) -> StageRun:
    """`model` is a folder to use in place of the tiny model. Any model that the stage names is that one too."""
    stage = Stage.model_validate(stage)
    with TemporaryDirectory() as scratch:
        workspace = Workspace(Path(scratch))
        setup = _setup(workspace, stage, data, model, seed)
        base, given = setup.models["base"], {name: _store(workspace, files) for name, files in artifacts.items()}
        history = {"base": base} if stage.reviews_run else {}
        job = StageJob(
            setup=setup, stage=stage, checkpoint=base, seed=seed, artifacts=given, history=history, metrics={}
        )
        outcome = execute(job, lambda event: None).outcome
        assert outcome is not None
        before, after = (
            load_model(workspace.checkpoints.path(digest), torch.device("cpu")) if digest else None
            for digest in (base, outcome.checkpoint)
        )
        names = dict.fromkeys(name for _, figures in outcome.curves for name in figures)
        curves = {name: [figures[name] for _, figures in outcome.curves if name in figures] for name in names}
        made = {name: _read(workspace.artifacts.path(digest)) for name, digest in outcome.artifacts.items()}
        return StageRun(before, after, outcome.figures, curves, outcome.notes, made)


def run_metric(
    metric: Metric | Mapping[str, Any], data: Data = NOTHING, *, model: Path | None = None, seed: int = 0
) -> Scores:
    metrics = {"metric": Metric.model_validate(metric)}
    with TemporaryDirectory() as scratch:
        setup = _setup(Workspace(Path(scratch)), metrics, data, model, seed)
        return Context(setup, metrics, seed, lambda event: None).score(metrics, setup.models["base"])["metric"]


def _setup(workspace: Workspace, options: object, data: Data, model: Path | None, seed: int) -> Setup:
    for name in (name for each in find(options, DataRef) for name in each.names if name not in data):
        raise InputError(f"There is {unknown('data', name, data)} Pass it as {{{name!r}: rows}}.")
    sources: dict[str, Source] = {}
    for name, rows in data.items():
        path = Path(rows) if isinstance(rows, str | Path) else workspace.root / f"{len(sources)}.jsonl"
        if not isinstance(rows, str | Path):
            path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        sources[name] = Source(path=str(path))
    preparer, platform = Preparer(sources, Path.cwd(), workspace), detect("fp32")
    base = import_folder(Path(model or tiny_model(workspace.root / "model")), workspace.checkpoints)
    return Setup(
        workspace=workspace.root,
        folder=Path.cwd(),
        seed=seed,
        chat=Chat(),
        sampler=Sampler.model_validate("torch"),
        platform=platform,
        data={name: preparer.data(name) for name in sources},
        models=dict.fromkeys(["base", *find(options, ModelRef)], base),
    )


def _store(workspace: Workspace, files: Mapping[str, bytes]) -> str:
    with workspace.artifacts.draft() as draft:
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        return workspace.artifacts.publish(draft)


def _read(folder: Path) -> dict[str, bytes]:
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files_in(folder)}
