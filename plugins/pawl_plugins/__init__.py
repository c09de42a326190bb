"""The built-in components. They load by entry point, like anyone's."""

from pawl import Advantage, Loss, Metric, Reward, Sampler, Schedule, Stage, hookimpl
from pawl_plugins.advantages import GroupRelative
from pawl_plugins.auto_sampler import AutoSampler
from pawl_plugins.losses import ClippedPolicy, Divergence, Likelihood
from pawl_plugins.metrics import Accuracy, HeldOutLoss, OverRefusalRate, RefusalRate
from pawl_plugins.metrics.harmful_rate import HarmfulRate
from pawl_plugins.metrics.harness import LmEval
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
from pawl_plugins.schedules import Auto, Sgpo, Uniform
from pawl_plugins.stages.distill import Distill
from pawl_plugins.stages.evaluate import Evaluate
from pawl_plugins.stages.profile import Profile
from pawl_plugins.stages.recover import Recover
from pawl_plugins.stages.rlvr import Rlvr
from pawl_plugins.stages.sft import Sft
from pawl_plugins.torch_sampler import TorchSampler
from pawl_plugins.vllm_sampler import VllmSampler


@hookimpl
def pawl_stages() -> list[type[Stage]]:
    return [Profile, Sft, Rlvr, Distill, Recover, Evaluate]


@hookimpl
def pawl_rewards() -> list[type[Reward]]:
    return [Math, Exact, Choice, Regex, Format, JsonSchema, Code, Judge, Refusal, Function, Weighted, BySource]


@hookimpl
def pawl_metrics() -> list[type[Metric]]:
    return [Accuracy, HeldOutLoss, RefusalRate, OverRefusalRate, HarmfulRate, LmEval]


@hookimpl
def pawl_samplers() -> list[type[Sampler]]:
    return [AutoSampler, TorchSampler, VllmSampler]


@hookimpl
def pawl_schedules() -> list[type[Schedule]]:
    return [Auto, Sgpo, Uniform]


@hookimpl
def pawl_advantages() -> list[type[Advantage]]:
    return [GroupRelative]


@hookimpl
def pawl_losses() -> list[type[Loss]]:
    return [Likelihood, ClippedPolicy, Divergence]
