"""Pawl's own stages, as a worker runs them."""

import time
from contextlib import closing

from benchmarks.peers.trial import LR, SEED, Step, Trial
from benchmarks.peers.workloads import LORA

from pawl import Sampler, Sampling, Stage, StageError
from pawl.data.chat import Chat
from pawl.engine import Policy
from pawl.store.models import import_folder
from pawl.store.workspace import Workspace
from pawl.worker.events import Event, StepMetrics
from pawl.worker.execute import execute
from pawl.worker.jobs import StageJob
from pawl.worker.setup import Setup


def train(trial: Trial) -> list[Step]:
    work, workspace, steps = trial.workload, Workspace(trial.scratch / "workspace"), []

    def record(event: Event) -> None:
        if isinstance(event, StepMetrics):
            learnt = event.figures.get("tokens", 0)
            tokens = (
                learnt if "length" not in event.figures else event.figures["length"] * work.batch_size * work.group_size
            )
            steps.append(Step(seconds=event.figures["seconds"], tokens=tokens, learnt=learnt / tokens))

    rows = list(map(trial.pair, trial.rows)) if work.kind == "prefer" else trial.rows
    setup = Setup(
        workspace=workspace.root,
        folder=trial.scratch,
        seed=SEED,
        chat=Chat(),
        sampler=_sampler(trial),
        platform=trial.platform,
        data={"rows": workspace.data.put(("rows", row) for row in rows)},
        models={},
    )
    base = import_folder(trial.model, workspace.checkpoints)
    job = StageJob(setup=setup, stage=_stage(trial), checkpoint=base, seed=SEED, artifacts={}, history={}, metrics={})
    try:
        execute(job, record)
    except StageError:
        # A stage fails at its end if every group was tied, and its steps were timed all the same.
        if len(steps) < work.steps or any(step.learnt for step in steps):
            raise
    return steps


def sample(trial: Trial) -> list[Step]:
    work, steps = trial.workload, []
    policy = Policy(trial.model, trial.platform, Chat())
    policy.compiled = trial.settings["compile"]
    with closing(_sampler(trial).start(policy, SEED)) as generator:
        for batch in trial.batches:
            prompts, started = list(map(trial.prompt_ids, batch)), time.perf_counter()
            groups = generator.sample(prompts, [work.group_size] * len(batch), Sampling(work.max_tokens))
            tokens = sum(len(completion.ids) for _, group in groups for completion in group)
            steps.append(Step(seconds=time.perf_counter() - started, tokens=tokens))
    return steps


def _sampler(trial: Trial) -> Sampler:
    return Sampler.model_validate(trial.settings.get("sampler", "torch"))


def _stage(trial: Trial) -> Stage:
    work = trial.workload
    sampling = {"group_size": work.group_size, "max_tokens": work.max_tokens}
    own = {
        "sft": {},
        "prefer": {},
        "rlvr": sampling | {"reward": trial.reward},
        "distill": sampling | {"correct_only": False},
    }[work.kind]
    shared = {"data": "rows", "lr": LR, "batch_size": work.batch_size, "lora": LORA if work.lora else None}
    return Stage.model_validate({"uses": work.kind} | shared | own | {"compile": trial.settings["compile"]})
