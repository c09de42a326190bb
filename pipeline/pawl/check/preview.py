"""`pawl preview`: rows as the model will see them, from the same code and cache as training."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel, Field

from pawl.check.data import check_components, dropped, prepare
from pawl.check.fit import Fit, check_fit
from pawl.check.rows import check_rows
from pawl.check.uses import uses
from pawl.config.findings import Finding, distinct, refuse
from pawl.config.plan import PipelineSource, Plan, load_plan
from pawl.data.renderer import Rendered, Renderer
from pawl.data.rows import Form, has_lesson
from pawl.data.views import chunks
from pawl.errors import InputError, unknown
from pawl.run.models import model_files
from pawl.store.workspace import Workspace
from pawl.worker.events import Emit
from pawl.worker.inspection import inspect

BINS = 10


class PreviewRow(BaseModel):
    place: str
    text: str
    supervised: list[str]
    spans: list[tuple[int, int]]
    """Where each of `supervised` lies in `text`."""
    ids: list[int]


class Bin(BaseModel):
    low: int
    high: int
    rows: int


class Preview(BaseModel):
    data: str
    rows: list[PreviewRow]
    """The first of those that are kept."""
    kept: int
    dropped: int
    max_length: int
    tokens: int
    stop_tokens: dict[str, int]
    histogram: list[Bin] = Field(default_factory=list)
    """Of the lengths in tokens, dropped rows included."""
    findings: list[Finding]


def preview(source: PipelineSource, overrides: Sequence[str], name: str | None, count: int, emit: Emit) -> Preview:
    plan, workspace = load_plan(source, overrides), Workspace()
    name = _chosen(plan, name)
    data, findings = prepare(plan, workspace, [name])
    refuse(findings)
    data, faults = check_rows(plan, workspace, data, 1, check_components(plan.pipeline, plan.folder)[1])
    learners = [
        use for use in uses(plan.pipeline) if use.owner.reads in ("conversations", "pairs") and name in use.data.names
    ]
    whole = all(map(has_lesson, workspace.data.rows(data[name], name)))
    in_pairs = bool(learners) and learners[0].owner.reads == "pairs"
    form: Form = "pairs" if in_pairs else "conversations" if whole else "prompts"
    if in_pairs or (learners and not whole):
        refuse(plan.rounds.placed(faults))
    model = model_files(plan.pipeline.model, plan, workspace)
    fitting = check_fit(plan, workspace, data, [(name, form)], model, lambda job: inspect(job, emit))
    refuse(finding for finding in fitting.findings if finding.where.startswith("data."))

    fit, data_set = fitting.fits[name, form], fitting.data[name]
    limit = fit.limit(getattr(learners[0].owner, "max_length", None) if learners else None)
    kept = np.flatnonzero(fit.lengths <= limit)
    renderer, rows = Renderer.load(model, plan.pipeline.chat), workspace.data.rows(data_set, name)
    shown = [
        _shown(workspace.data.place(data_set, index), rendered)
        for indices in chunks(kept[:count].tolist(), 100)
        for index, rendered in zip(indices, renderer.render([rows[index] for index in indices], whole), strict=True)
        if isinstance(rendered, Rendered)
    ]
    return Preview(
        data=name,
        rows=shown,
        kept=len(kept),
        dropped=data_set.rows - len(kept) + data_set.dropped_rows,
        max_length=limit,
        tokens=fit.lengths[kept].sum(),
        stop_tokens=dict(zip(renderer.stop_tokens, sorted(renderer.stop_ids), strict=True)),
        histogram=_histogram(fit),
        findings=distinct([*fitting.findings, *dropped(fitting.data)]),
    )


def _chosen(plan: Plan, name: str | None) -> str:
    names = plan.pipeline.data_names
    trained = [use.data.names[0] for use in uses(plan.pipeline) if use.where[0] == "stages"]
    name = name or next(iter([*trained, *names]), "")
    if name not in names:
        raise InputError(f"--data: {unknown('data', name, names)}")
    return name


def _shown(place: str, rendered: Rendered) -> PreviewRow:
    supervised = [rendered.text[start:end] for start, end in rendered.spans]
    return PreviewRow(place=place, text=rendered.text, supervised=supervised, spans=rendered.spans, ids=rendered.ids)


def _histogram(fit: Fit) -> list[Bin]:
    """Bins grow by a constant factor, since a few long rows would leave all the others in one even bin."""
    edges = np.unique(np.geomspace(fit.lengths.min(), fit.lengths.max() + 1, BINS + 1).round().astype(int))
    counts, _ = np.histogram(fit.lengths, edges)
    return [Bin(low=low, high=high - 1, rows=rows) for low, high, rows in zip(edges, edges[1:], counts, strict=False)]
