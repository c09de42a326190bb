"""Keeps the weights that scored best on a stage's `eval_metric`, and says when to stop looking for better."""

from collections.abc import Callable
from typing import Any

from pawl.engine.learner import Learner
from pawl.engine.sharding import local
from pawl.errors import StageError
from pawl.gates.scores import Scores


class Selection:
    def __init__(self, learner: Learner, measure: Callable[[], Scores], higher_is_better: bool) -> None:
        self._learner = learner
        self._measure = measure
        self._sign = 1 if higher_is_better else -1
        self.state: dict[str, Any] = {"best": None, "misses": 0, "flaw": None, "step": 0}

    @property
    def out_of_patience(self) -> bool:
        return bool(self.state["misses"] == self._learner.options.patience)

    def check(self, step: int, done: int, total: int) -> float | None:
        """The score, if one is due. One that cannot be trusted is `None` too, and counts as no gain."""
        if done % (self._learner.options.eval_every or total) and done < total:
            return None
        summary, best = self._measure().summary(), self.state["best"]
        if summary.flaw and summary.grades.transient:
            raise StageError(f"`eval_metric` cannot be measured: {summary.flaw}.")
        score = summary.score.value if summary.score and not summary.flaw else None
        self.state.update(step=step, flaw=summary.flaw, misses=self.state["misses"] + bool(best))
        if score is not None and (best is None or self._sign * (score - best["score"]) > 0):
            weights = [local(weight).to("cpu", copy=True) for weight in self._learner.weights]
            self.state.update(best={"step": step, "score": score, "weights": weights}, misses=0)
        return score

    def take_best(self) -> tuple[dict[str, float], str]:
        """Put the best weights into the policy. Returns figures and a note."""
        if (best := self.state["best"]) is None:
            raise StageError(f"`eval_metric` cannot be measured: {self.state['flaw'] or 'it has no items'}.")
        self._learner.load_weights(best["weights"])
        stopped = f" Stopped after step {self.state['step']}, for want of a gain." if self.out_of_patience else ""
        note = f"Kept step {best['step']}, whose `eval_metric` of {best['score']:.3f} was the best.{stopped}"
        return {"best_step": best["step"], "best_eval": best["score"]}, note
