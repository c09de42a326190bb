"""Registers the head and moves the alias, if the release gates hold."""

from functools import partial

from pawl.config.spec import Pipeline, merged_gates
from pawl.errors import StageError
from pawl.lineage import tags
from pawl.lineage.registrar import Registrar
from pawl.lineage.versions import Claim
from pawl.results import ReleaseResult
from pawl.run.inputs import Inputs
from pawl.run.judging import Judge, failures

RACED = "Another release came while this run was under way. Run again to be judged against the alias's holder."


def release(
    pipeline: Pipeline, inputs: Inputs, judge: Judge, registrar: Registrar, trained_by: str, forced: bool
) -> ReleaseResult:
    """`trained_by` is the run whose stages made the head."""
    holder = inputs.holder
    assert pipeline.release is not None
    state, uri = judge.state, pipeline.release_uri
    name, alias = pipeline.release_target
    stays = partial(ReleaseResult, uri=uri, version=holder.number if holder else None)
    against = uri if holder else "base"
    if state.head == state.models[against]:
        return stays(status="unchanged", reason=f"The final weights are those of {against}.")
    if state.head == state.models["base"]:
        return stays(status="unchanged", reason="No stage changed the weights.")

    verdicts = judge.verdicts(
        merged_gates(pipeline.gates, pipeline.release.gates), state.head, against, at_release=True
    )
    if (reason := failures(verdicts)) and not forced:
        return stays(status="held", reason=reason, verdicts=verdicts)
    marks = {
        tags.TRAINED_BY: trained_by,
        tags.RECIPE: inputs.recipe,
        tags.INPUT: state.models["base"],
        tags.WITHOUT: ", ".join(stage.name for stage in state.result.stages if stage.status == "rolled_back"),
        tags.DISPLACED: str(holder.number) if holder else "",
        tags.FORCED: "true" if forced else "",
    }
    claim = Claim(name, alias, state.result.run_id, inputs.newest_version, {k: v for k, v in marks.items() if v})
    try:
        now = registrar.release(state.head, claim, holder, forced)
    except StageError as error:
        return stays(status="held", reason=str(error), verdicts=verdicts)
    if now and now.released_by == state.result.run_id:
        return ReleaseResult(status="released", uri=uri, version=now.number, reason=reason, verdicts=verdicts)
    if now and now.digest == state.head:
        return stays(status="unchanged", version=now.number, reason="Another run released the same weights.")
    return stays(status="held", version=now.number if now else None, reason=RACED, verdicts=verdicts)


def already_done(pipeline: Pipeline, inputs: Inputs) -> ReleaseResult | None:
    """Of a refresh whose own stages made its base."""
    base, holder = inputs.refreshed, inputs.holder
    if base is None or base.tags.get(tags.RECIPE) != inputs.recipe:
        return None
    reason = f"Nothing has changed: these stages made version {base.number} from this data."
    if failed := base.tags.get(tags.WITHOUT):
        reason += f" It lacks {failed}, which was rolled back. To train on top of it all the same, change `seed`."
    return ReleaseResult(
        status="unchanged", uri=pipeline.release_uri, version=holder.number if holder else None, reason=reason
    )
