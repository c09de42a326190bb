"""What passes between schedules, samplers, rewards and the learner. Token ids never go through text."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from pawl.data.rows import Row
from pawl.errors import StageError
from pawl.grades import Grade

if TYPE_CHECKING:
    from pawl.engine import Policy


PerToken = float | Sequence[float] | NDArray[np.floating[Any]]
"""A value for each target, or one that holds for all."""


@dataclass(frozen=True)
class Sample:
    """A sequence to learn from. `mask[i]` says whether predicting `ids[i]` carries loss."""

    ids: Sequence[int]
    mask: Sequence[bool]
    advantage: PerToken = 0.0
    sampled_log_probs: Sequence[float] | None = None
    """The sampler's, one per target."""
    old_log_probs: PerToken | None = None
    """The learner's at the weights that were sampled. `None` while those are still the weights."""
    teacher_view: Sample | None = None
    """The same targets in the context that the teacher sees, if that differs."""
    weight: PerToken = 1.0
    """A factor on its loss."""
    correct: bool | None = None
    """`None` if it has no grade."""
    group: int = 0
    """The same for the samples of a batch that answer one prompt."""
    columns: Mapping[str, PerToken] = field(default_factory=dict)
    """Further values, which a loss reads with `tokens.column`."""

    def __post_init__(self) -> None:
        if len(self.ids) != len(self.mask) or not any(self.mask) or self.mask[0]:
            raise ValueError("A sample needs one mask entry per id, and a target that is not its first id.")

    @classmethod
    def of(cls, prompt: Sequence[int], response: Sequence[int]) -> Self:
        return cls([*prompt, *response], [False] * len(prompt) + [True] * len(response))

    @property
    def targets(self) -> list[int]:
        return list(compress(self.ids, self.mask))

    @cached_property
    def length(self) -> int:
        """The number of targets."""
        return int(sum(self.mask))

    def noting(self, **columns: PerToken) -> Self:
        return replace(self, columns={**self.columns, **columns})


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 1.0
    """0 is greedy."""
    top_p: float = 1.0
    top_k: int | None = None

    def limit(self, prompt: Sequence[int], policy: Policy) -> int:
        """The most tokens that may follow `prompt`."""
        room = policy.context_length - len(prompt)
        if room < 1:
            raise StageError(
                f"A prompt of {len(prompt)} tokens fills the model's context of {policy.context_length}. "
                f"Shorten or remove the row that ends {policy.renderer.text(prompt[-30:])!r}."
            )
        return min(self.max_tokens, room)


@dataclass
class Completion:
    ids: list[int] = field(default_factory=list)
    """With the stop token, if one was reached."""
    log_probs: list[float] = field(default_factory=list)
    """At the sampling temperature, before top-p and top-k."""
    cut_off: bool = False


class Stateful(Protocol):
    """Part of a snapshot. Its state is tensors, numbers and strings, in dicts, lists and tuples."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Tensors come back on the CPU, mapped from the file, so copy them."""


class Generator(Stateful, Protocol):
    """A started sampler. Its state is that of its random numbers."""

    def sample(
        self, prompts: Sequence[Sequence[int]], counts: Sequence[int], sampling: Sampling
    ) -> Iterator[tuple[int, list[Completion]]]:
        """Draw `counts[i]` completions of `prompts[i]`, and yield them with `i` as soon as all are done."""

    def sleep(self) -> None:
        """Hand memory back until the next `sample`."""

    def sync(self) -> None:
        """Take on the policy's current weights, now or at the next `sample`."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Prompt:
    row: Row
    count: int = 1
    index: int = 0
    """Of the row in the stage's data."""
    prefix: Sequence[int] = ()
    """The start of a response, which the rollouts go on from."""


@dataclass(frozen=True)
class Draw:
    """What a step samples. Steps count from 0."""

    step: int
    prompts: Sequence[Prompt]
    sampling: Sampling


@dataclass(frozen=True)
class Budget:
    """What a schedule may spend: each step draws `batch_size * group_size` rollouts."""

    steps: int | None
    batch_size: int
    group_size: int
    seed: int


@dataclass(frozen=True)
class Rollout:
    completion: Completion
    text: str
    grade: Grade
    stale: bool = False
    """Whether the weights will have moved on when it is learnt from."""
    columns: Mapping[str, float | Sequence[float]] = field(default_factory=dict)
    """What a part of the method has noted on it. Its sample has them too."""
    teacher_prompts: Sequence[Sequence[int]] = ()
    """What the teacher reads before it. Without any, the teacher has nothing to say on it."""

    def noting(self, **columns: float | Sequence[float]) -> Self:
        return replace(self, columns={**self.columns, **columns})

    @property
    def reward(self) -> float | None:
        return self.grade.score

    @property
    def correct(self) -> bool:
        return self.grade.status == "correct"


@dataclass(frozen=True)
class Group:
    """The rollouts of one prompt."""

    row: Row
    prompt_ids: Sequence[int]
    rollouts: Sequence[Rollout]
    index: int = 0
    prefix: Sequence[int] = ()
    """Both as in the `Prompt`. The prefix is part of each rollout's text and length, and carries no loss."""

    def sample(self, rollout: Rollout) -> Sample:
        ids, log_probs = rollout.completion.ids, rollout.completion.log_probs
        written = any(map(math.isnan, log_probs[:1]))  # What no sampler drew has no ratio to any.
        return replace(
            Sample.of([*self.prompt_ids, *self.prefix], ids),
            sampled_log_probs=log_probs,
            old_log_probs=log_probs if rollout.stale or written else None,
            teacher_view=self.teacher_view(rollout),
            correct=None if rollout.reward is None else rollout.correct,
            columns=rollout.columns,
        )

    def teacher_view(self, rollout: Rollout, which: int = 0) -> Sample | None:
        prompts = rollout.teacher_prompts
        return Sample.of([*prompts[which], *self.prefix], rollout.completion.ids) if prompts else None

    def length(self, rollout: Rollout) -> int:
        return len(self.prefix) + len(rollout.completion.ids)

    def changed(self, change: Callable[[Rollout], Rollout]) -> Self:
        return replace(self, rollouts=list(map(change, self.rollouts)))

    def rewarded(self, reward: Callable[[Rollout, float], float]) -> Self:
        """Each graded rollout gets `reward(rollout, its reward so far)`. What was correct stays so."""

        def change(rollout: Rollout) -> Rollout:
            score = None if rollout.reward is None else reward(rollout, rollout.reward)
            return replace(rollout, grade=replace(rollout.grade, score=score))

        return self.changed(change)

    @property
    def graded(self) -> list[Rollout]:
        return [rollout for rollout in self.rollouts if rollout.reward is not None]

    @property
    def rewards(self) -> list[float]:
        """Of the graded rollouts."""
        return [rollout.reward for rollout in self.rollouts if rollout.reward is not None]

    @property
    def successes(self) -> int:
        return sum(rollout.correct for rollout in self.rollouts)

    @property
    def pass_rate(self) -> float | None:
        return self.successes / len(graded) if (graded := self.graded) else None

    @property
    def is_mixed(self) -> bool:
        """Whether it has both a correct and a wrong rollout."""
        return 0 < self.successes < len(self.graded)
