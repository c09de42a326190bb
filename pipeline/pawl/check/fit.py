"""Whether the model's chat template can write each row, and its context can hold it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pawl.check.uses import Use, uses
from pawl.config.findings import Finding
from pawl.config.plan import Plan
from pawl.data.prepare import without
from pawl.data.rows import Form
from pawl.data.shapes import DROP_ADVICE
from pawl.errors import PawlError
from pawl.results import Inspection, ModelSize
from pawl.store.rows import DataSet
from pawl.store.tokens import Tokenized
from pawl.store.workspace import Workspace
from pawl.worker.jobs import InspectJob, Reading

Inspector = Callable[[InspectJob], Inspection]
UNFIT = "rows that the chat template or the context cannot hold"


@dataclass(frozen=True)
class Fit:
    """How one data set comes out, in one form."""

    name: str
    form: Form
    tokenized: Tokenized
    lengths: NDArray[np.int64]
    context: int

    @property
    def unfit(self) -> NDArray[np.bool_]:
        # A conversation that is too long is dropped by its stage, but a prompt cannot even be asked.
        return np.asarray((self.lengths == 0) | ((self.lengths >= self.context) & (self.form == "prompts")))

    def limit(self, max_length: int | None) -> int:
        return min(max_length or self.context, self.context)


@dataclass(frozen=True)
class Fitting:
    data: dict[str, DataSet]
    """Without the rows that `drop_bad_rows` lets go."""
    fits: dict[tuple[str, Form], Fit]
    size: ModelSize
    findings: list[Finding]


def readings(plan: Plan) -> list[tuple[str, Form]]:
    """Each data set that is rendered, and in what form."""
    rendered = (use for use in uses(plan.pipeline) if use.owner.reads != "rows")
    return list(dict.fromkeys((name, _form(use)) for use in rendered for name in use.data.names))


def check_fit(
    plan: Plan,
    workspace: Workspace,
    data: Mapping[str, DataSet],
    wanted: list[tuple[str, Form]],
    model: Path,
    inspect: Inspector,
) -> Fitting:
    """Raises `PawlError` if the model's tokenizer or template cannot be used at all."""
    wanted = [reading for reading in wanted if reading[0] in data]
    job_readings = [Reading(name=name, data=data[name], form=form) for name, form in wanted]
    found = inspect(InspectJob(workspace=workspace.root, model=model, chat=plan.pipeline.chat, readings=job_readings))
    fits = {
        reading: Fit(*reading, tokenized, workspace.tokens.open(tokenized).lengths, found.size.context)
        for reading, tokenized in zip(wanted, found.tokenized, strict=True)
    }
    findings = []
    for fit in (fit for fit in fits.values() if fit.unfit.any()):
        if plan.pipeline.source_of(fit.name).drop_bad_rows and not fit.unfit.all():
            kept = without(workspace.data, data[fit.name], fit.unfit, UNFIT)
            return check_fit(plan, workspace, {**data, fit.name: kept}, wanted, model, inspect)
        findings.append(_unfit(fit, data[fit.name], workspace))
    return Fitting(dict(data), fits, found.size, findings + list(_losses(plan, fits)))


def explained(error: PawlError) -> Finding:
    return Finding.at(("model",), str(error))


def _form(use: Use) -> Form:
    return "prompts" if use.owner.reads == "rows" else use.owner.reads


def _unfit(fit: Fit, data: DataSet, workspace: Workspace) -> Finding:
    first = int(fit.unfit.argmax())
    too_long = f"its {fit.lengths[first]:,} tokens fill the model's context of {fit.context:,}. Shorten it."
    reason = too_long if fit.lengths[first] else fit.tokenized.first_unfit
    extent = f"{fit.unfit.sum():,} of {data.rows:,} rows, first at {workspace.data.place(data, first)}"
    return Finding.at(("data", fit.name), f"{extent}: {reason}" + ("" if fit.unfit.all() else f" {DROP_ADVICE}"))


def _losses(plan: Plan, fits: Mapping[tuple[str, Form], Fit]) -> Iterator[Finding]:
    for fit in fits.values():
        for what, count in fit.tokenized.omitted.items():
            message = f"the chat template leaves out {what} in {count:,} of {len(fit.lengths):,} rows."
            yield Finding.at(("data", fit.name), f"{message} To keep it, set another `chat.template`.", "warning")
    for use in uses(plan.pipeline):
        for fit in (fits[key] for name in use.data.names if (key := (name, _form(use))) in fits):
            yield from _too_long(use, fit)


def _too_long(use: Use, fit: Fit) -> Iterator[Finding]:
    limit, rows = fit.limit(getattr(use.owner, "max_length", None)), len(fit.lengths)
    longer = f'rows of "{fit.name}" are longer than {limit:,} tokens'
    if fit.form == "prompts":
        if count := int((fit.lengths + getattr(use.owner, "max_tokens", 0) > fit.context).sum()):
            message = (
                f"after {count:,} of {rows:,} prompts, the context of {fit.context:,} has no room for `max_tokens`."
            )
            yield Finding.at(use.where, message, "warning")
    elif (count := int((fit.lengths > limit).sum())) == rows:
        advice = "Raise `max_length`." if limit < fit.context else "That is the model's context: shorten them."
        yield Finding.at(use.where, f"all {rows:,} {longer}. {advice}")
    elif count:
        yield Finding.at(use.where, f"{count:,} of the {rows:,} {longer}, and are left out.", "warning")
