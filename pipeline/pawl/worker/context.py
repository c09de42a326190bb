"""What a metric or a stage is handed: its data, its models, and ways to sample and to score."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from pawl import ranks
from pawl.backlog import background_thread
from pawl.components.kinds import Metric, Reward
from pawl.components.options import DataRef, ModelRef, find
from pawl.components.training import Lora
from pawl.data.chat import Chat
from pawl.data.rows import Row
from pawl.data.views import mix, mix_sizes
from pawl.errors import StageError
from pawl.gates.scores import Scores
from pawl.grades import Grading, Tally, grading
from pawl.parity import Parity
from pawl.rollouts import Rollouts
from pawl.samples import Group, Prompt, Sampling
from pawl.spreading import SpreadGenerator
from pawl.store.rows import DataSet
from pawl.store.snapshots import Snapshots
from pawl.store.workspace import Workspace
from pawl.worker.events import Emit, progress
from pawl.worker.parts import COMPLETIONS, draw_in_parts
from pawl.worker.setup import Setup

if TYPE_CHECKING:
    from pawl.engine import Policy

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
            self.grading(reward, shared=policy.sharded) if reward else nullcontext() as grade,
        ):
            generator = SpreadGenerator(generator) if policy.sharded else generator
            rollouts = Rollouts(generator, policy.renderer, grade, sampling, Parity(policy), thread)
            self._tallies.append(rollouts.tally)
            yield rollouts

    @contextmanager
    def grading(self, reward: Reward, shared: bool = True) -> Iterator[Grading]:
        """A started reward, for texts that did not come straight from the sampler."""
        with grading(reward, self) as grade:
            yield partial(ranks.share_out, grade) if shared and ranks.joined() else grade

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
            advance, prompts = (
                self.progress(self._label, len(rows) * count),
                [Prompt(row, count, index) for index, row in enumerate(rows)],
            )
            if not (self._snapshots and (self._resumes_draws if resumable is None else resumable)):
                return rollouts.draw(prompts, advance)
            return self._draw_in_parts(self._snapshots, rollouts, prompts, advance, keep_last=False)

    def draw(self, rollouts: Rollouts, prompts: Sequence[Prompt], advance: Callable[[int], None]) -> list[Group]:
        """One of a metric's several draws. A measurement that was interrupted does not repeat it."""
        if not (self._snapshots and self._resumes_draws):
            return rollouts.begin(prompts, advance)()
        return self._draw_in_parts(self._snapshots, rollouts, prompts, advance, keep_last=True)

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

    def _draw_in_parts(
        self,
        snapshots: Snapshots,
        rollouts: Rollouts,
        prompts: Sequence[Prompt],
        advance: Callable[[int], None],
        keep_last: bool,
    ) -> list[Group]:
        self._resumable_draws += 1
        count = max((prompt.count for prompt in prompts), default=1)
        size = max(1, COMPLETIONS[self._setup.platform.device] * ranks.size() // count)
        return draw_in_parts(rollouts, prompts, size, snapshots.parts(self._resumable_draws), advance, keep_last)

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
