"""`pawl check`: every fault and estimate at once."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, computed_field

from pawl.check.data import check_data, dropped
from pawl.check.fit import check_fit, explained, readings
from pawl.check.power import GatePower, gate_powers, weak_gates
from pawl.check.resources import Footprint, estimate, shortages
from pawl.config.findings import Finding, distinct
from pawl.config.plan import PipelineSource, Plan, read_plan
from pawl.errors import InputError, PawlError
from pawl.run.models import external_models, model_files
from pawl.store.rows import DataSet
from pawl.store.workspace import Workspace
from pawl.worker.events import Emit
from pawl.worker.hardware import detect
from pawl.worker.inspection import inspect


class Report(BaseModel):
    findings: list[Finding] = []
    data: dict[str, DataSet] = {}
    gates: list[GatePower] = []
    resources: Footprint | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return all(finding.level != "error" for finding in self.findings)


def check(source: PipelineSource, overrides: Sequence[str], emit: Emit) -> Report:
    try:
        plan, findings = read_plan(source, overrides)
    except InputError as error:
        plan, findings = None, [Finding.at((), str(error))]
    report = Report()
    if plan:
        workspace = Workspace()
        report.data, found = check_data(plan, workspace, golds=None)
        report.findings += found
        if base := _find_models(plan, workspace, report):
            _check_on_model(plan, workspace, base, report, emit)
        report.gates = list(gate_powers(plan.pipeline, report.data))
        report.findings += [*weak_gates(report.gates), *dropped(report.data)]
        findings += plan.rounds.placed(report.findings)
    report.findings = sorted(distinct(findings), key=lambda each: ["error", "warning", "note"].index(each.level))
    return report


def _find_models(plan: Plan, workspace: Workspace, report: Report) -> Path | None:
    folders = {}
    for name, (where, model) in external_models(plan).items():
        try:
            folders[name] = model_files(model, plan, workspace)
        except InputError as error:
            report.findings.append(Finding.at(where, str(error)))
    return folders.get("base")


def _check_on_model(plan: Plan, workspace: Workspace, base: Path, report: Report, emit: Emit) -> None:
    try:
        fitting = check_fit(plan, workspace, report.data, readings(plan), base, lambda job: inspect(job, emit))
        report.data = fitting.data
        report.findings += fitting.findings
        report.resources = estimate(plan.pipeline, fitting, detect(plan.pipeline.precision), workspace.root)
        report.findings += shortages(plan.pipeline, report.resources)
    except PawlError as error:
        report.findings.append(explained(error))
