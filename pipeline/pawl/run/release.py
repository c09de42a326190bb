"""Registers the head and moves the alias, if the release gates hold."""

from functools import partial

from pawl.config.spec import Pipeline, merged_gates
from pawl.errors import StageError
from pawl.lineage.registrar import Registrar
from pawl.results import ReleaseResult
from pawl.run.inputs import Inputs
from pawl.run.judging import Judge, failures

RACED = "Another release came while this run was under way. Run again to be judged against the alias's holder."


def release(pipeline: Pipeline, inputs: Inputs, judge: Judge, registrar: Registrar) -> ReleaseResult:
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
    if reason := failures(verdicts):
        return stays(status="held", reason=reason, verdicts=verdicts)
    try:
        now = registrar.release(state.head, name, alias, holder, inputs.newest_version)
    except StageError as error:
        return stays(status="held", reason=str(error), verdicts=verdicts)
    if now and now.released_by == state.result.run_id:
        return ReleaseResult(status="released", uri=uri, version=now.number, verdicts=verdicts)
    if now and now.digest == state.head:
        return stays(status="unchanged", version=now.number, reason="Another run released the same weights.")
    return stays(status="held", version=now.number if now else None, reason=RACED, verdicts=verdicts)
