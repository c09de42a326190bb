"""The built-in components. They load by entry point, like anyone's."""

from pawl import (
    Advantage,
    Anchor,
    Exploration,
    Loss,
    Metric,
    Reward,
    Sampler,
    Schedule,
    Shaping,
    Stage,
    Teacher,
    hookimpl,
)
from pawl_plugins.advantages import BatchRelative, ByDifficulty, GroupRelative
from pawl_plugins.advantages.credit import Sensitivity, TeacherRatio
from pawl_plugins.advantages.segments import Segments
from pawl_plugins.advantages.votes import Votes
from pawl_plugins.anchors import ElasticReset, Mastered, Replay
from pawl_plugins.auto_sampler import AutoSampler
from pawl_plugins.explorations import Demonstration, Refill
from pawl_plugins.explorations.controls import EarlyStop, Horizon, SteadyEntropy
from pawl_plugins.explorations.resets import Reset
from pawl_plugins.losses import Likelihood
from pawl_plugins.losses.decoupled import Decoupled
from pawl_plugins.losses.divergence import Blended, Divergence
from pawl_plugins.losses.policy import ClippedPolicy, ClippedWeight, GradientPreserving, SequencePolicy
from pawl_plugins.losses.preference import Dpo, SimPo
from pawl_plugins.losses.routed import Routed, RoutedByDifficulty
from pawl_plugins.losses.stale import Contracting, TrailingAnchor, Veto
from pawl_plugins.metrics import Accuracy, HeldOutLoss, OverRefusalRate, RefusalRate
from pawl_plugins.metrics.drift import Drift
from pawl_plugins.metrics.harmful_rate import HarmfulRate
from pawl_plugins.metrics.harness import LmEval
from pawl_plugins.metrics.vote import Vote
from pawl_plugins.rewards.choice import Choice
from pawl_plugins.rewards.code import Code
from pawl_plugins.rewards.combined import BySource, Weighted
from pawl_plugins.rewards.exact import Exact
from pawl_plugins.rewards.function import Function
from pawl_plugins.rewards.judge import Judge
from pawl_plugins.rewards.math import Math
from pawl_plugins.rewards.patterns import Format, Regex
from pawl_plugins.rewards.refusal import Refusal
from pawl_plugins.rewards.schema import JsonSchema
from pawl_plugins.schedules import Uniform, Unmastered
from pawl_plugins.schedules.ranked import Ranked
from pawl_plugins.schedules.sgpo import Auto, Sgpo
from pawl_plugins.shapings import AdaptiveLength, BestGroups, Confidence, Lead, Overlong, ShrinkingBudget, Truncated
from pawl_plugins.stages.distill import Distill
from pawl_plugins.stages.evaluate import Evaluate
from pawl_plugins.stages.merge import Merge
from pawl_plugins.stages.prefer import Prefer
from pawl_plugins.stages.profile import Profile
from pawl_plugins.stages.recover.reinforce import UnsafeOpenings, VerifiedSafety
from pawl_plugins.stages.recover.restore import Recover
from pawl_plugins.stages.rlvr import Rlvr
from pawl_plugins.stages.self_train import SelfTrain
from pawl_plugins.stages.sft import Sft
from pawl_plugins.teachers import Hindsight, Plain, Solution, Verdicts
from pawl_plugins.teachers.exposure import Exposure
from pawl_plugins.teachers.sibling import Sibling
from pawl_plugins.torch_sampler import TorchSampler
from pawl_plugins.vllm_sampler import VllmSampler


@hookimpl
def pawl_stages() -> list[type[Stage]]:
    return [Profile, Sft, Prefer, SelfTrain, Rlvr, Distill, Merge, Recover, Evaluate]


@hookimpl
def pawl_rewards() -> list[type[Reward]]:
    return [Math, Exact, Choice, Regex, Format, JsonSchema, Code, Judge, Refusal, Function, Weighted, BySource]


@hookimpl
def pawl_metrics() -> list[type[Metric]]:
    return [Accuracy, Vote, HeldOutLoss, RefusalRate, OverRefusalRate, HarmfulRate, Drift, LmEval]


@hookimpl
def pawl_samplers() -> list[type[Sampler]]:
    return [AutoSampler, TorchSampler, VllmSampler]


@hookimpl
def pawl_schedules() -> list[type[Schedule]]:
    return [Auto, Sgpo, Uniform, Ranked, Unmastered]


@hookimpl
def pawl_explorations() -> list[type[Exploration]]:
    return [Refill, Demonstration, Reset, SteadyEntropy, EarlyStop, Horizon, UnsafeOpenings]


@hookimpl
def pawl_shapings() -> list[type[Shaping]]:
    return [Overlong, Truncated, Lead, BestGroups, AdaptiveLength, ShrinkingBudget, Confidence, VerifiedSafety]


@hookimpl
def pawl_teachers() -> list[type[Teacher]]:
    return [Solution, Plain, Sibling, Hindsight, Verdicts, Exposure]


@hookimpl
def pawl_advantages() -> list[type[Advantage]]:
    return [GroupRelative, ByDifficulty, BatchRelative, Votes, Segments, TeacherRatio, Sensitivity]


@hookimpl
def pawl_losses() -> list[type[Loss]]:
    return [
        *(ClippedPolicy, SequencePolicy, ClippedWeight, GradientPreserving, Veto, Contracting, TrailingAnchor),
        *(Likelihood, Decoupled, Divergence, Blended, Routed, RoutedByDifficulty, Dpo, SimPo),
    ]


@hookimpl
def pawl_anchors() -> list[type[Anchor]]:
    return [ElasticReset, Mastered, Replay]
