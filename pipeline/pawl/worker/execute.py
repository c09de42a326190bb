"""Does a job. This is all of a worker but its process."""

from pawl.errors import StageError
from pawl.store.workspace import Workspace
from pawl.worker.context import Context, StageContext
from pawl.worker.events import Emit, Finished
from pawl.worker.hardware import detect
from pawl.worker.inspection import inspect
from pawl.worker.jobs import DetectJob, InspectJob, Job, MeasureJob


def execute(job: Job, emit: Emit) -> Finished:
    if isinstance(job, DetectJob):
        return Finished(platform=detect(job.precision))
    if isinstance(job, InspectJob):
        return Finished(inspection=inspect(job, emit))
    if isinstance(job, MeasureJob):
        Context(job.setup, job.metrics, job.setup.seed, emit).score(job.metrics, job.checkpoint)
        return Finished()
    from transformers import set_seed

    set_seed(job.seed)
    key = job.key()
    with Workspace(job.setup.workspace).artifacts.draft() as scratch:
        context = StageContext(job, emit, scratch)
        try:
            job.stage.run(context)
        except StageError as error:
            if context.grades.failed and context.grades.first_failure not in str(error):
                raise StageError(f"{error} Grades: {context.grades}.") from error
            raise
        return Finished(outcome=context.finish(), key=key)
