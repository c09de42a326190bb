"""A checkpoint of an earlier run, with what it takes to judge it for a release."""

from dataclasses import dataclass
from pathlib import Path

from pawl.config.plan import Plan, plan_of, sound
from pawl.errors import InputError
from pawl.lineage import tags
from pawl.lineage.history import History
from pawl.lineage.trails import Lineage
from pawl.run.models import pin


@dataclass(frozen=True)
class Earlier:
    run_id: str
    digest: str
    history: dict[str, str]
    """The accepted checkpoints up to that one."""
    heads: dict[str, str]
    """What each stage's name meant."""
    recipe: str


def require_accepted(lineage: Lineage) -> None:
    run = lineage.runs[-1]
    if not any(attempt.candidate == lineage.digest for attempt in run.path_to(lineage.digest)):
        reasons = [each.reason for each in run.attempts if each.candidate == lineage.digest]
        cause = f"it was rolled back: {reasons[0]}" if reasons else f"no stage of the run {run.run_id} made it."
        raise InputError(f"The checkpoint {lineage.digest} cannot be used, since {cause} Name an accepted one.")


def recall(history: History, target: str, name: str | None, alias: str | None) -> tuple[Plan, Earlier]:
    """The pipeline as that run had it, on the same base, and with its checkpoints in the store."""
    lineage = history.lineage(target)
    require_accepted(lineage)
    run = lineage.runs[-1]
    own, document = history.tags_of(run.run_id), history.document(run.run_id, "pipeline.json")
    if not (folder := Path(own.get(tags.FOLDER, ""))).is_absolute() or not folder.is_dir():
        raise InputError(f"The gates need the pipeline's folder {folder}. Release on a machine that has it.")
    chosen = {key: value for key, value in {"name": name, "alias": alias}.items() if value}
    moved = {"release": (document.get("release") or {}) | chosen}
    # An alias, a folder or the hub may have another model by now.
    if history.workspace.checkpoints.holds(run.base):
        moved["model"] = str(history.workspace.checkpoints.path(run.base))
    elif run.origin.startswith("models:"):
        moved["model"] = run.origin
    plan = sound(*plan_of(document | moved, folder))
    if pin(plan.pipeline.model, folder, history.workspace, plan.pipeline.name)[0] != run.base:
        raise InputError(f"{plan.pipeline.model} is no longer that run's base. Release in the workspace that ran it.")

    head, heads = run.base, {}
    for attempt in run.attempts:
        heads[attempt.stage] = head = attempt.candidate if attempt.accepted and attempt.candidate else head
    made = {each.stage: each.candidate for each in run.path_to(lineage.digest) if each.candidate}
    named = {gate.against for _, gates in plan.pipeline.gate_sections() for gate in gates.values() if gate}
    needed = {lineage.digest, *(heads[stage] for stage in heads if stage in named)}
    for digest in (needed | set(made.values()) if named & {"best", "parent"} else needed) - {run.base}:
        history.versions.models.fetch(digest)
    ran_through = run.decision is not None or (run.status == "completed" and len(heads) == len(plan.pipeline.stages))
    whole = ran_through and lineage.digest == run.head
    heads = {entry.name: heads.get(entry.name, head) for entry in plan.pipeline.stages}
    return plan, Earlier(run.run_id, lineage.digest, made, heads, own.get(tags.RECIPE, "") if whole else "")
