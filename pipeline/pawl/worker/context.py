"""What a metric or a stage is handed: its data, its models, and ways to report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from pawl import ranks
from pawl.backlog import background_thread
from pawl.components.kinds import Loss, Metric, Reward
from pawl.components.options import DataRef, ModelRef, find
from pawl.components.training import Lora, TrainingStage
from pawl.data.chat import Chat
from pawl.data.rows import Row
from pawl.data.views import View, mix, mix_sizes
from pawl.errors import DivergenceError, StageError
from pawl.gates.scores import Scores
from pawl.grades import Tally, grading
from pawl.parity import Parity
from pawl.results import Outcome
from pawl.rollouts import Rollouts
from pawl.samples import Group, Prompt, Sample, Sampling
from pawl.spreading import SpreadGenerator
from pawl.store.rows import DataSet
from pawl.store.snapshots import Snapshots
from pawl.store.workspace import Workspace
from pawl.worker.events import Emit, StepMetrics, progress
from pawl.worker.jobs import StageJob
from pawl.worker.parts import COMPLETIONS, draw_in_parts
from pawl.worker.record import Once, StageRecord
from pawl.worker.setup import Setup

if TYPE_CHECKING:
    from pawl.engine import Learner, Policy, Step
    from pawl.engine.states import Part

Item = TypeVar("Item")
RANK_SEED_STRIDE = 0x9E3779B1
"""Far from the seeds that people choose. torch reads only 32 bits of a seed on a CPU."""


class Context:
    """A component reads only what its options name, so the cache key covers all that it read."""

    _repeats_rows = False
    """An item that a mix repeated would count twice in a score's interval."""
    _resumes_draws = True

    def __init__(
        self,
        setup: Setup,
        options: object,
        seed: int,
        emit: Emit,
        label: str = "sampling",
        snapshots: Snapshots | None = None,
    ) -> None:
        self.seed = seed
        self._setup = setup
        self._options = options
        self._emit = emit
        self._label = label
        self._workspace = Workspace(setup.workspace)
        self._tallies: list[Tally] = []
        self._snapshots = snapshots
        self._resumable_draws = 0

    def rows(self, data: str) -> Sequence[Row]:
        """The rows of a data set or a mix. Each is read from disk when it is asked for."""
        return self._mixed(data, lambda name, data_set: self._workspace.data.rows(data_set, name))

    def load_model(self, model: str, chat: Chat | None = None, shared: bool = False) -> Policy:
        """A frozen copy of the model that an option names. `chat` stands in for the pipeline's.

        Each rank has all of it, unless it is `shared` among them as the policy is.
        """
        self._require(model, ModelRef)
        return self._load(self._setup.models[model], frozen=True, chat=chat, shared=shared)

    @contextmanager
    def rollouts(self, policy: Policy, reward: Reward | None, sampling: Sampling) -> Iterator[Rollouts]:
        """The pipeline's sampler, for a loop that samples again and again."""
        seed = (self.seed + RANK_SEED_STRIDE * ranks.rank()) % 2**32 if policy.sharded else self.seed
        with (
            # Before the reward: a sampler may keep its engine for the first model, which should not be a judge.
            closing(self._setup.sampler.start(policy, seed)) as generator,
            # One thread that outlasts the reward, since Linux can end a process with the thread that started it.
            background_thread(None if ranks.joined() else reward) as thread,
            grading(reward, self) if reward else nullcontext() as grade,
        ):
            if policy.sharded:
                generator, grade = SpreadGenerator(generator), grade and partial(ranks.share_out, grade)
            rollouts = Rollouts(generator, policy.renderer, grade, sampling, Parity(policy), thread)
            self._tallies.append(rollouts.tally)
            yield rollouts

    def sample(
        self,
        policy: Policy,
        rows: Sequence[Row],
        reward: Reward | None,
        sampling: Sampling,
        count: int = 1,
        resumable: bool | None = None,
    ) -> list[Group]:
        """Draw and grade `count` completions of each row, showing progress.

        A stage passes `resumable` if each start of its `run` makes this same call. A metric's draws are so by default.
        """
        with self.rollouts(policy, reward, sampling) as rollouts:
            advance, prompts = self.progress(self._label, len(rows) * count), [Prompt(row, count) for row in rows]
            if not (self._snapshots and (self._resumes_draws if resumable is None else resumable)):
                return rollouts.draw(prompts, advance)
            self._resumable_draws += 1
            size = max(1, COMPLETIONS[policy.device.type] * ranks.size() // count)
            return draw_in_parts(rollouts, prompts, size, self._snapshots.parts(self._resumable_draws), advance)

    def progress(self, label: str, total: int) -> Callable[[int], None]:
        """Show a bar, and return the function that advances it."""
        return progress(self._emit, label, total)

    def measure(self, metric: Metric, policy: Policy) -> Scores:
        """Score live weights, without progress and without the cache."""
        return metric.measure(Context(self._setup, self._options, self._setup.seed, lambda event: None), policy)

    def score(self, metrics: Mapping[str, Metric], checkpoint: str) -> dict[str, Scores]:
        """Score a stored checkpoint, through the cache."""
        from transformers import set_seed

        cache, policy, found = self._workspace.scores, None, {}
        for name, metric in metrics.items():
            key = self._setup.score_key(metric, checkpoint)
            with nullcontext() if ranks.rank() else cache.lock(key):
                if (scores := ranks.on_first(self._workspace.usable_scores)(key, self._setup.run)) is None:
                    policy = policy or self._load(checkpoint, frozen=True)
                    snapshots = self._workspace.snapshots(key)
                    context = Context(self._setup, metric, self._setup.seed, self._emit, f"measuring {name}", snapshots)
                    set_seed(context.seed)  # Or a score would depend on which other metrics were cached.
                    scores = metric.measure(context, policy)
                    private = scores.private or self._setup.is_private(metric)
                    only_for = self._setup.run if scores.grades.transient else None
                    scores = scores.model_copy(update={"private": private, "only_for": only_for})
                    ranks.on_first(cache.put)(key, scores)
                    snapshots.clear()
            found[name] = scores
        return found

    def _load(
        self, checkpoint: str, frozen: bool, chat: Chat | None = None, shared: bool = True, lora: Lora | None = None
    ) -> Policy:
        from pawl.engine import Policy

        # `transformers` passes over some damaged files, and half a chat template may still render.
        (check := partial(self._workspace.checkpoints.require, checkpoint))()
        folder, sharded = self._workspace.checkpoints.path(checkpoint), shared and ranks.joined()
        policy = Policy(folder, self._setup.platform, chat or self._setup.chat, check, to_shard=sharded)
        policy.model.requires_grad_(not frozen)
        if sharded:
            policy.shard(lora)
        return policy

    def _mixed(self, data: str, read: Callable[[str, DataSet], Sequence[Item]]) -> Sequence[Item]:
        self._require(data, DataRef)
        parts = {name: read(name, self._setup.data[name]) for name in DataRef(data).names}
        sizes = mix_sizes({name: len(part) for name, part in parts.items()}, DataRef(data).weights, self._repeats_rows)
        return mix(parts, sizes, self._setup.seed)

    def _require(self, name: str, kind: type[str]) -> None:
        if name not in find(self._options, kind):
            raise StageError(f'"{name}" was asked for, but no option of type pawl.{kind.__name__} names it.')


class StageContext(Context):
    _repeats_rows = True
    _resumes_draws = False
    _snapshots: Snapshots

    def __init__(self, job: StageJob, emit: Emit, scratch: Path, snapshots: Snapshots) -> None:
        from pawl.engine.loop import Loop

        super().__init__(
            job.setup, [job.stage, job.metrics], job.seed, (record := StageRecord(emit)).emit, snapshots=snapshots
        )
        self.checkpoint = job.checkpoint
        """The digest of the checkpoint that the stage starts from."""
        self.history = job.history
        """Base and each accepted checkpoint, as name to digest. Empty unless the stage `reviews_run`."""
        self.metrics = job.metrics
        """The pipeline's. Empty unless the stage `reviews_run`."""
        self._job = job
        self._scratch = scratch
        self._record, self._outcome = record, record.outcome
        self._loop = Loop(snapshots, job.snapshot_every, self._emit, lambda: self.grades.counts["crashed"])

    @property
    def grades(self) -> Tally:
        """Of all that the stage has sampled so far."""
        return sum(self._tallies, Tally())

    def load_policy(self, frozen: bool = False) -> Policy:
        """A fresh copy of the checkpoint that the stage starts from."""
        stage = self._job.stage
        lora = stage.lora if isinstance(stage, TrainingStage) and not frozen else None
        return self._load(self.checkpoint, frozen, lora=lora)

    def samples(self, policy: Policy, data: str, max_length: int | None = None) -> Sequence[Sample]:
        """The conversations of a data set or a mix, tokenised. Longer ones are dropped and counted, never cut."""
        limit = min(max_length or policy.context_length, policy.context_length)
        counts = Counter[str]()

        def read(name: str, data_set: DataSet) -> Sequence[Sample]:
            store = self._workspace.tokens
            tokenized = store.get(data_set, policy.renderer, True, self.progress("tokenising", data_set.rows))
            if tokenized.first_unfit:
                raise StageError(f'A row of "{name}" cannot be learnt: {tokenized.first_unfit}')
            tokens = store.open(tokenized)
            if not len(kept := np.flatnonzero(tokens.lengths <= limit)):
                raise StageError(f'All rows of "{name}" are longer than {limit} tokens. Raise `max_length`.')
            counts.update(rows=len(kept), dropped_rows=data_set.rows - len(kept))
            return View(tokens.sample, kept)

        samples = self._mixed(data, read)
        self.log(counts)
        if counts["dropped_rows"]:
            self.note(
                f"Dropped {counts['dropped_rows']} of {counts.total()} rows: they are longer than {limit} tokens."
            )
        return samples

    def learner(
        self,
        policy: Policy,
        options: TrainingStage,
        loss: Loss,
        temperature: float = 1.0,
        reference: Policy | None = None,
    ) -> Learner:
        """If the loss needs a reference and none is given, it is the checkpoint that the stage starts from."""
        from pawl.engine import Learner, Objective

        reference = (reference or self.load_policy(frozen=True)) if loss.needs_reference() else None
        return Learner(policy, options, Objective(loss, reference, temperature))

    def steps(
        self, learner: Learner, batches: Sequence[Item], state: Sequence[Part] | None = None
    ) -> Iterator[Step[Item]]:
        """`state` is all else that one step hands to the next. Without it, the loop takes no snapshots."""
        from pawl.engine.selection import Selection

        selection = None
        if metric := learner.options.eval_metric:
            selection = Selection(learner, partial(self.measure, metric, learner.policy), metric.higher_is_better)
        yield from self._loop.steps(learner, batches, None if state is None else [self._record, *state], selection)
        if selection:
            figures, note = selection.take_best()
            self.log(figures)
            self.note(note)

    def once(self, name: str, compute: Callable[[], str]) -> str:
        """For work before the loop that is slow, or may not repeat. A resumed stage gets the first result."""
        earlier = len(self._tallies)
        if (recalled := self._snapshots.recall(name)) is not None:
            found = Once.model_validate_json(recalled)
            self._record.load_state_dict(found.record)
            self._tallies.append(found.grades)
        else:
            text = compute()
            found = Once(text=text, record=self._record.state_dict(), grades=sum(self._tallies[earlier:], Tally()))
            self._snapshots.keep(name, found.model_dump_json())
        return found.text

    def save(self, policy: Policy) -> None:
        """Offer the policy as this stage's candidate, after the health checks."""
        from pawl.engine.saving import save

        with self._workspace.checkpoints.draft() as draft:
            save(policy, draft)
            self._outcome.checkpoint = ranks.on_first(self._workspace.checkpoints.publish)(draft)

    def artifact(self, name: str) -> Path | None:
        """The folder of the latest artifact of that name, among those that the stage `needs` or `wants`."""
        digest = self._job.artifacts.get(name)
        return self._workspace.artifacts.path(digest) if digest else None

    def new_artifact(self, name: str) -> Path:
        """A folder to fill. It goes to MLflow, and to later stages if this one is accepted."""
        (self._scratch / name).mkdir(exist_ok=True)
        return self._scratch / name

    def fingerprint(self, *options: object) -> str:
        """Changes with the starting checkpoint, the options, and the data, models and code behind them."""
        return self._setup.key(options, self.checkpoint)

    def log(self, figures: Mapping[str, float], step: int | None = None) -> None:
        """Record figures of the whole stage, or a point on its curves."""
        if step is None:
            self._outcome.figures.update(figures)
        else:
            self._emit(StepMetrics(step=step, figures=dict(figures)))

    def note(self, text: str) -> None:
        """Say something in the run's summary."""
        self._outcome.notes.append(text)

    def report(self, checkpoint_name: str, scores: Mapping[str, Scores]) -> None:
        """Show scores in the run's summary, beside the name of their checkpoint."""
        self._outcome.evaluations[checkpoint_name] = {name: each.summary() for name, each in scores.items()}

    def rewind(self, error: DivergenceError) -> None:
        """Called by the worker, before it calls `run` again with a new context."""
        self._loop.rewind(error)

    def finish(self) -> Outcome:
        """Called by the worker, after `run`."""
        publish = ranks.on_first(self._workspace.artifacts.publish)
        made = {folder.name: publish(folder) for folder in ranks.gather(sorted(self._scratch.iterdir()))[0]}
        if missing := set(self._job.stage.makes) - set(made):
            raise StageError(f'The stage declares the artifact "{min(missing)}", but did not make it.')
        self._outcome.artifacts = made
        if rewinds := self._loop.rewinds:
            self.log({"rewinds": len(rewinds)})
            self._outcome.notes += map(str, rewinds)
        if (grades := self.grades).counts:
            self.log({f"grades/{status}": count for status, count in grades.counts.items()})
            self.note(f"Grades: {grades}.")
        return Outcome.model_validate(dict(self._outcome))
