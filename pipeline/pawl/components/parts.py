"""The kinds of component that a training method is made of. A `method` is a named set of them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias

from pawl.components.base import Component
from pawl.errors import StageError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from torch import Tensor

    from pawl.engine import Policy, Tokens
    from pawl.on_policy.stage import OnPolicyStage
    from pawl.on_policy.training import Training
    from pawl.samples import Budget, Draw, Group, PerToken, Prompt, Sample

Read: TypeAlias = Callable[[Sequence["Sample"], Callable[["Tokens"], "Tensor"]], list["NDArray[np.float32]"]]
"""A pass without gradient. For each sample, it gives what the function gives for its targets."""
Average = Literal["token", "response", "cap"]


class Part(Component):
    """Its hooks are called in the order in which the stage has its options."""

    demands_profile: ClassVar[bool] = False
    """Whether the stage must measure the rows' pass rates itself, if no earlier one has."""

    _training: Training | None = None

    @property
    def training(self) -> Training:
        if self._training is None:
            raise StageError(f"The {self.kind} {self.uses} works only in a stage that samples, such as rlvr.")
        return self._training

    def start(self) -> None:
        """Before the first step. State lives in attributes that begin with `_`, and goes through `training.keep`."""

    def before_draw(self, draw: Draw) -> Draw:
        return draw

    def after_draw(self, draw: Draw, groups: Sequence[Group]) -> Sequence[Group]:
        """The one hook that may sample more, with `training.sample`."""
        return groups

    def after_step(self, figures: Mapping[str, float]) -> None:
        """Once the weights are updated."""

    def finish(self) -> None:
        """After the last step."""

    def needs_grades(self) -> bool:
        return False

    def needs_teacher(self) -> bool:
        return False

    def copies(self) -> int:
        """How many more copies of the model it holds, for `pawl check`."""
        return 0

    def faults(self, stage: OnPolicyStage) -> Iterable[str]:
        """Why it cannot work with the stage's other options, and the next move."""
        return ()


class Schedule(Part):
    """Decides which prompts each step samples, and how often."""

    kind = "schedule"

    @abstractmethod
    def plan(
        self, prompts: Sequence[Prompt], pass_rates: Sequence[float | None] | None, budget: Budget
    ) -> Sequence[Sequence[Prompt]]:
        """Each step's share of `prompts`, which has one per row. So has `pass_rates`, if there is a profile."""


class Exploration(Part):
    """Changes how a step's rollouts are drawn, or draws more."""

    kind = "exploration"
    one_of = ("before_draw", "after_draw")
    stops_early: ClassVar[bool] = False
    """Whether it ends rollouts before their answer, so that they cannot be graded."""


class Shaping(Part):
    """Changes rewards before they become advantages."""

    kind = "shaping"

    @abstractmethod
    def shape(self, groups: Sequence[Group]) -> Sequence[Group]: ...

    def needs_grades(self) -> bool:
        return True


class Teacher(Part):
    """Which weights read a rollout again, and with what in front of it."""

    kind = "teacher"
    views: ClassVar[int] = 1
    """How many prompts it gives a rollout."""

    @property
    @abstractmethod
    def policy(self) -> Policy: ...

    @abstractmethod
    def hint(self, groups: Sequence[Group]) -> Sequence[Group]:
        """Set the rollouts' `teacher_prompts`."""

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        options = given if isinstance(given, Mapping) else {"uses": given}
        is_model = "/" in (name := str(options.get("uses"))) or name == "base"
        return {"model": name, **options, "uses": "plain"} if is_model else given


class Advantage(Part):
    """Turns rewards into advantages. Define `compute`, or `assign` to see the whole batch."""

    kind = "advantage"
    one_of = ("compute", "assign")
    label_free: ClassVar[bool] = False
    """Whether it needs no gold answers. Rollouts are then not graded."""

    def compute(self, group: Group) -> Sequence[PerToken]:
        """One advantage per rollout, or per token of each."""
        return self.assign([group])[0]

    def assign(self, groups: Sequence[Group]) -> Sequence[Sequence[PerToken]]:
        return list(map(self.compute, groups))

    def needs_grades(self) -> bool:
        return not self.label_free


@dataclass(frozen=True)
class Term:
    """One summand of what an optimiser step descends: a loss, averaged over some samples."""

    loss: Loss
    samples: Sequence[Sample]
    weight: float = 1.0
    name: str = ""
    """The prefix of its figures."""
    figures: Mapping[str, float] = field(default_factory=dict)
    temperature: float | None = None
    """By default, the one that the step sampled at."""


class Loss(Part):
    """A loss per token. One that must first see the whole batch defines `terms` as well, or alone."""

    kind = "loss"
    one_of: ClassVar[tuple[str, ...]] = ("per_token", "terms")
    reads_advantage: ClassVar[bool] = False

    @property
    def divisor(self) -> Average:
        """Tokens are averaged over the batch, or within each response first, or summed and divided by `max_tokens`."""
        return "token"

    def terms(self, samples: Sequence[Sample], read: Read) -> Sequence[Term]:
        """Before each optimiser step. It may be called again for the same step, so it must change no state."""
        return [Term(self, samples)]

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        """Each token's loss, and per-token figures whose means are logged."""
        raise NotImplementedError

    def has_gradient(self, sample: Sample) -> bool:
        """A sample without one is never run, yet still counts in the average."""
        return True

    def needs_reference(self) -> bool:
        """Whether it reads the checkpoint that the stage starts from."""
        return False

    def copies(self) -> int:
        return int(self.needs_reference())


class GroupLoss(Loss):
    """A loss of whole responses that are weighed against each other, such as a pair. It is averaged over groups."""

    one_of = ()

    @abstractmethod
    def per_group(self, samples: Sequence[Sample], log_probs: Sequence[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        """From the log-probabilities of each sample's targets: the group's loss, and figures. All are scalars."""

    def per_token(self, tokens: Tokens) -> tuple[Tensor, dict[str, Tensor]]:
        return tokens.chosen - tokens.chosen.detach(), {}  # The engine weighs each with the slope of `per_group`.


class Anchor(Part):
    """Holds on to what the model could do, by adding to the loss or by changing the weights in `after_step`."""

    kind = "anchor"

    def extend(self, terms: Sequence[Term]) -> Sequence[Term]:
        """As `Loss.terms`, it must change no state."""
        return terms
