"""A Pawl plugin: a stage, a reward and a metric for answers that should be short."""

from pydantic import Field, PositiveInt

from pawl import DataRef, Metric, ModelRef, Reward, Sampling, Scores, Stage, hookimpl


class Blend(Stage):
    """Move the weights part of the way back to another model's, to undo some of what training cost."""

    uses = "blend"
    towards: ModelRef = ModelRef("base")
    share: float = Field(0.5, gt=0, le=1)

    def run(self, ctx):
        policy, other = ctx.load_policy(frozen=True), ctx.load_model(self.towards)
        for ours, theirs in zip(policy.model.parameters(), other.model.parameters(), strict=True):
            ours.lerp_(theirs, self.share)
        ctx.save(policy)


class Brief(Reward):
    """1 for an empty answer, falling to 0 at `characters`. Weigh it against a reward for being right."""

    uses = "brief"
    characters: PositiveInt = 200

    def score(self, rows, completions):
        return [max(0.0, 1 - len(text) / self.characters) for text in completions]


class Length(Metric):
    """The tokens in each greedy answer."""

    uses = "length"
    reads = "prompts"
    higher_is_better = False
    data: DataRef
    max_tokens: PositiveInt = 256

    def measure(self, ctx, policy):
        groups = ctx.sample(policy, ctx.rows(self.data), None, Sampling(self.max_tokens, temperature=0))
        return Scores(values=[len(group.rollouts[0].completion.ids) for group in groups])


@hookimpl
def pawl_stages():
    return [Blend]


@hookimpl
def pawl_rewards():
    return [Brief]


@hookimpl
def pawl_metrics():
    return [Length]
