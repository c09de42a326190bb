"""Tasks of lm-evaluation-harness as a metric. The harness is optional and slow to import, so functions import it."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import NonNegativeInt, PositiveInt

from pawl import Context, Metric, Scores, StageError
from pawl_plugins.metrics.harness.catalogue import Catalogue
from pawl_plugins.metrics.harness.figure import choose_figure
from pawl_plugins.metrics.harness.running import harness_model, isolated, set_shots

if TYPE_CHECKING:
    from pawl.engine import Policy


class LmEval(Metric):
    """Each item's score on a task of lm-evaluation-harness."""

    uses = "lm_eval"
    packages = ("lm-eval", "datasets")

    task: str
    """The name of a task, a group or a tag."""
    task_folder: Path | None = None
    """Your own task files. They win over the harness's."""
    metric: str | None = None
    """Such as `acc_norm`. Needed if the task has several."""
    filter: str | None = None
    """Such as `strict-match`. Needed if the task has several."""
    limit: PositiveInt | None = None
    """The first so many items of each task."""
    shots: NonNegativeInt | None = None
    """Examples before each item. By default, the task's own number."""
    chat: bool = False
    """Whether items go through the pipeline's chat template."""
    batch_size: PositiveInt = 8

    def obstacles(self, folder: Path) -> Iterable[str]:
        if find_spec("lm_eval") is None:
            return ['lm-evaluation-harness is not installed. In the folder of Pawl, run: pip install ".[lm-eval]"']
        return Catalogue(self.task, folder, self.task_folder).faults()

    def files(self, folder: Path) -> Iterable[Path]:
        return Catalogue(self.task, folder, self.task_folder).outside_files() if self.task_folder else ()

    def measure(self, ctx: Context, policy: Policy) -> Scores:
        from lm_eval.evaluator import evaluate

        catalogue = Catalogue(self.task, Path(), self.task_folder)
        for fault in catalogue.faults():
            raise StageError(f"lm_eval cannot run: {fault}")
        with isolated(self.task):
            loaded = catalogue.load()
            metric, filter_name = choose_figure(self.task, loaded, self.metric, self.filter)
            set_shots(loaded["tasks"], self.shots)
            results = evaluate(
                harness_model(policy, self.chat, self.batch_size),
                loaded,
                limit=self.limit,
                bootstrap_iters=0,
                system_instruction=policy.chat.system if self.chat else None,
                apply_chat_template=self.chat,
                fewshot_as_multiturn=self.chat,
            )
        items = [
            (task, item)
            for task, logged in sorted(results["samples"].items())
            for item in sorted(logged, key=lambda item: item["doc_id"])
            if item["filter"] == filter_name
        ]
        return Scores(
            values=[float(item[metric]) if metric in item else None for _, item in items],
            details=[
                {"task": task, "item": item["doc_id"], "answer": str(item["target"]), "responses": item["resps"]}
                for task, item in items
            ],
            private=True,  # Some tasks hold harmful prompts, and none says so.
        )
