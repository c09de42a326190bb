"""Difficulty profiling: how often the model solves each prompt."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from pawl import DataRef, OnPolicyStage, Part, Reward, Sampling, Stage, StageContext, StageError, describe, find

if TYPE_CHECKING:
    from pawl.engine import Policy

ARTIFACT = "profile"
OWN_SAMPLES = 4
"""Per prompt, for a stage whose method needs a profile that no earlier stage made."""


class Difficulty(BaseModel):
    """The content of `profile.json`."""

    checkpoint: str
    options: dict[str, Any]
    fingerprint: str
    """Of the checkpoint, data, reward and sampling settings behind the pass rates."""
    samples: int
    histogram: list[int]
    """How many prompts were solved 0, 1, ... `samples` times."""
    pass_rates: list[float | None]
    """In the order of the data. `None` where no answer could be graded."""

    @classmethod
    def read(cls, folder: Path) -> Difficulty:
        return cls.model_validate_json((folder / "profile.json").read_bytes())

    def write(self, folder: Path) -> None:
        from matplotlib.figure import Figure

        (folder / "profile.json").write_text(self.model_dump_json(indent=1), encoding="utf-8")
        figure = Figure(figsize=(5, 3), layout="constrained")
        axes = figure.subplots()
        axes.bar_label(axes.bar(range(self.samples + 1), self.histogram))
        axes.set(xlabel=f"correct answers of {self.samples}", ylabel="prompts")
        axes.margins(y=0.12)
        axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        figure.savefig(folder / "histogram.png")


class Profile(Stage):
    """Measure each prompt's pass rate, for `rlvr` to filter, size and order its groups by."""

    uses = "profile"
    spreads = True
    reads = "prompts"
    saves_weights = False
    weight_copies = 1
    makes = (ARTIFACT,)

    data: DataRef
    reward: Reward
    samples: int = Field(8, ge=2)
    """Answers per prompt."""
    max_tokens: PositiveInt = 256
    temperature: PositiveFloat = 1.0

    def run(self, ctx: StageContext) -> None:
        self.measure(ctx, ctx.load_policy(frozen=True)).write(ctx.new_artifact(ARTIFACT))

    def fingerprint(self, ctx: StageContext) -> str:
        return ctx.fingerprint(self.data, self.reward, self.max_tokens, self.temperature)

    def measure(self, ctx: StageContext, policy: Policy) -> Difficulty:
        rows = ctx.rows(self.data)
        distinct = {repr(row): row for row in rows}  # A mix repeats rows.
        sampling = Sampling(self.max_tokens, self.temperature)
        groups = ctx.sample(policy, list(distinct.values()), self.reward, sampling, self.samples, resumable=True)
        rates = {key: group.pass_rate for key, group in zip(distinct, groups, strict=True)}
        solved = [round(rate * self.samples) for rate in rates.values() if rate is not None]
        if len(solved) * 2 < len(rates):
            raise StageError(
                f"Only {len(solved)} of {len(rates)} prompts could be graded. Check the reward and the gold answers."
            )
        difficulty = Difficulty(
            checkpoint=ctx.checkpoint,
            options=self.model_dump(mode="json"),
            fingerprint=self.fingerprint(ctx),
            samples=self.samples,
            histogram=[solved.count(times) for times in range(self.samples + 1)],
            pass_rates=[rates[repr(row)] for row in rows],
        )
        ctx.log({f"profile/{name}": value for name, value in describe(groups).items()})
        ctx.note(f"Prompts solved 0 to {self.samples} times: {', '.join(map(str, difficulty.histogram))}.")
        return difficulty


class Profiled(OnPolicyStage):
    """A stage whose parts may read the latest profile. It makes another if that one is stale."""

    def pass_rates(self, ctx: StageContext, policy: Policy) -> list[float | None] | None:
        given = Difficulty.read(folder) if (folder := ctx.artifact(ARTIFACT)) else None
        if not ((reward := self.grader()) and (given or any(part.demands_profile for part in find(self, Part)))):
            return None
        shared = {name: getattr(self, name) for name in ("data", "max_tokens", "temperature")}
        profile = Profile(samples=given.samples if given else OWN_SAMPLES, reward=reward, **shared)
        if given and given.fingerprint == profile.fingerprint(ctx):
            return given.pass_rates
        if given:
            ctx.note("Profiled again: the profile was of other weights, data, reward or sampling settings.")
        measured = ctx.once(ARTIFACT, lambda: profile.measure(ctx, policy).model_dump_json())
        (difficulty := Difficulty.model_validate_json(measured)).write(ctx.new_artifact(ARTIFACT))
        return difficulty.pass_rates
