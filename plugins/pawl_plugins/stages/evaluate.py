"""Evaluation of base and of every accepted checkpoint, side by side."""

from collections.abc import Collection, Iterable

from pydantic import Field

from pawl import Metric, Name, Stage, StageContext


class Evaluate(Stage):
    """Score each checkpoint so far on the pipeline's metrics and on these, and keep the per-item results."""

    uses = "evaluate"
    spreads = True
    saves_weights = False
    weight_copies = 1
    reviews_run = True
    makes = ("evaluation",)

    metrics: dict[Name, Metric] = Field(default_factory=dict)
    """Measured here only, such as a test set that no gate should see."""

    def faults(self, pipeline_metrics: Collection[str]) -> Iterable[str]:
        if not (self.metrics or pipeline_metrics):
            yield "there is nothing to measure. Add `metrics`, to this stage or to the pipeline."
        for name in self.metrics.keys() & pipeline_metrics:
            yield f'the pipeline has a metric "{name}" too. Give this one another name.'

    def run(self, ctx: StageContext) -> None:
        metrics = ctx.metrics | self.metrics
        for name, checkpoint in ctx.history.items():
            scores = ctx.score(metrics, checkpoint)
            ctx.report(name, scores)
            folder = ctx.new_artifact("evaluation") / name
            folder.mkdir()
            for metric, items in scores.items():
                (folder / f"{metric}.json").write_text(items.shareable().model_dump_json(indent=1), encoding="utf-8")
