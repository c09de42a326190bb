"""Stages that show what ranks do."""

import os
from pathlib import Path

from pawl import Stage, TrainingStage, hookimpl, ranks
from pawl_plugins.losses import Likelihood
from pawl_plugins.losses.policy import ClippedPolicy
from pawl_plugins.stages.recover.restore import Recover


class Gradients(TrainingStage):
    """Leaves the whole gradient of one batch, and the share of the weights that a rank holds."""

    uses = "gradients"
    spreads = True
    lr: float = 1.0
    kl: bool = False
    activation_tokens: int | None = None

    def run(self, ctx):
        from dataclasses import replace

        import torch

        from pawl.engine import Objective, accumulate, local
        from pawl.engine.sharding import whole

        policy = ctx.load_policy()
        samples = [replace(each, advantage=n % 3 - 1) for n, each in enumerate(ctx.samples(policy, self.data))]
        ctx.learner(policy, self, Likelihood())
        policy.activation_tokens = self.activation_tokens or policy.activation_tokens
        with_kl = Objective(ClippedPolicy(kl=0.1), ctx.load_policy(frozen=True)) if self.kl else None
        ctx.log(accumulate(policy, samples, with_kl or Objective(Likelihood())))
        weights = dict(policy.model.named_parameters())
        gradients = {name: whole(each.grad) for name, each in weights.items() if each.grad is not None}
        torch.save(gradients, ctx.new_artifact("gradients") / "all.pt")
        held = sum(local(each).numel() for each in weights.values()) / sum(each.numel() for each in weights.values())
        ctx.log({"held": held, "packed": policy.packed})


class RestoreOnce(Recover):
    uses = "restore_once"

    def run(self, ctx):
        policy, reference = ctx.load_policy(), ctx.load_model(self.reference, shared=True)
        aligned = self.replies(ctx, reference, self.some(ctx, self.harmful))
        restoration = self._prepare(ctx, policy, reference, aligned)
        restoration.step(0)
        ctx.measure(self.task, policy)
        ctx.log(restoration.step(0.5) | {"share": restoration.share})
        ctx.save(policy)


class OnNccl(Stage):
    """Runs another stage sharded over a group of one, which is all that one GPU allows."""

    uses = "on_nccl"
    inner: Stage

    def run(self, ctx):
        ranks.join(0, 1, "cuda", Path(f"meeting-{os.getpid()}"))
        ctx._job = ctx._job.model_copy(update={"stage": self.inner})
        self.inner.run(ctx)


class Script(Stage):
    uses = "script"
    spreads = True
    code: str

    def run(self, ctx):
        exec(self.code, {"ctx": ctx, "os": os, "ranks": ranks, "Path": Path})


@hookimpl
def pawl_stages():
    return [Gradients, OnNccl, RestoreOnce, Script]
