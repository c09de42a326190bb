"""What passes between schedules, samplers, rewards and the learner. Token ids never go through text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import TYPE_CHECKING, Any, Protocol, Self

from pawl.data.rows import Row
from pawl.errors import StageError
from pawl.grades import Grade

if TYPE_CHECKING:
    from pawl.engine import Policy


@dataclass(frozen=True)
class Sample:
    """A sequence to learn from. `mask[i]` says whether predicting `ids[i]` carries loss."""

    ids: Sequence[int]
    mask: Sequence[bool]
    advantage: float = 0.0
    sampled_log_probs: Sequence[float] | None = None
    """The sampler's, one per target."""
    old_log_probs: Sequence[float] | None = None
    """The learner's at the weights that were sampled. `None` while those are still the weights."""
    reference_view: Sample | None = None
    """The same targets in the context that the reference model sees, if that differs."""

    def __post_init__(self) -> None:
        if len(self.ids) != len(self.mask) or not any(self.mask) or self.mask[0]:
            raise ValueError("A sample needs one mask entry per id, and a target that is not its first id.")

    @classmethod
    def of(cls, prompt: Sequence[int], response: Sequence[int]) -> Self:
        return cls([*prompt, *response], [False] * len(prompt) + [True] * len(response))

    @property
    def targets(self) -> list[int]:
        return list(compress(self.ids, self.mask))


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

    def sample(self, rollout: Rollout) -> Sample:
        completion = rollout.completion
        return replace(Sample.of(self.prompt_ids, completion.ids), sampled_log_probs=completion.log_probs)

    @property
    def graded(self) -> list[Rollout]:
        return [rollout for rollout in self.rollouts if rollout.reward is not None]

    @property
    def rewards(self) -> list[float]:
        """Of the graded rollouts."""
        return [rollout.reward for rollout in self.rollouts if rollout.reward is not None]

    @property
    def pass_rate(self) -> float | None:
        graded = self.graded
        return sum(rollout.correct for rollout in graded) / len(graded) if graded else None
