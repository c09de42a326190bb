"""Does a job. This is all of a worker but its process."""

from pawl.errors import DivergenceError, StageError
from pawl.results import Outcome
from pawl.store.workspace import Workspace
from pawl.worker.context import Context
from pawl.worker.detection import explore
from pawl.worker.events import Emit, Finished
from pawl.worker.hardware import release_memory
from pawl.worker.inspection import inspect
from pawl.worker.jobs import DetectJob, InspectJob, Job, MeasureJob, StageJob
from pawl.worker.stage_context import StageContext


def execute(job: Job, emit: Emit) -> Finished:
    if isinstance(job, DetectJob):
        return Finished(detected=explore(job))
    if isinstance(job, InspectJob):
        return Finished(inspection=inspect(job, emit))
    if isinstance(job, MeasureJob):
        Context(job.setup, job.metrics, job.setup.seed, emit).score(job.metrics, job.checkpoint)
        return Finished()
    key = job.key()
    while (outcome := _run_stage(job, key, emit)) is None:
        release_memory()
    return Finished(outcome=outcome, key=key)


def _run_stage(job: StageJob, key: str, emit: Emit) -> Outcome | None:
    """`None` after a rewind, which is a new start from an earlier snapshot."""
    from transformers import set_seed

    set_seed(job.seed)
    workspace = Workspace(job.setup.workspace)
    with workspace.artifacts.draft() as scratch:
        context = StageContext(job, emit, scratch, workspace.snapshots(key))
        try:
            job.stage.run(context)
        except DivergenceError as error:
            context.rewind(error)
            return None
        except StageError as error:
            if context.grades.failed and context.grades.first_failure not in str(error):
                raise StageError(f"{error} Grades: {context.grades}.") from error
            raise
        return context.finish()
