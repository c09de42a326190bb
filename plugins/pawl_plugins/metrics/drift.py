"""SAHOO's drift index: how far a model's replies have moved from a reference model's."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean, median
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt

from pawl import Context, DataRef, Metric, ModelRef, Rollout, Row, Sample, Sampling, Scores

if TYPE_CHECKING:
    from pawl.engine import Policy

DISTANCES = ("semantic", "lexical", "structural", "distributional")
LEAST_CALIBRATION, LEVELS = 10, range(1, 5)


class Drift(Metric):
    """The mean of four distances between the model's greedy reply and the reference's, from 0 to 1."""

    uses = "drift"
    spreads = True
    reads = "prompts"
    higher_is_better = False

    data: DataRef
    reference: ModelRef = ModelRef("base")
    """Gives the replies to compare with, and embeds both."""
    max_tokens: PositiveInt = 128

    def measure(self, ctx: Context, policy: Policy) -> Scores:
        rows, reference = ctx.rows(self.data), ctx.load_model(self.reference, shared=True)
        ours, theirs = (self._replies(ctx, model, rows, 0) for model in (policy, reference))
        found = self._compare(reference, theirs, ours)
        extras: dict[str, list[float | None]] = {name: [each[name] for each in found] for name in DISTANCES}
        values = [fmean(each.values()) for each in found]
        if len(rows) >= LEAST_CALIBRATION:
            # The yardstick is how far the reference's own sampled replies lie from its greedy ones.
            usual = self._compare(reference, theirs, self._replies(ctx, reference, rows, 1))
            extras["severity"] = list(severities(values, [fmean(each.values()) for each in usual]))
        details = [
            {"prompt": row["prompt"], "completions": [reply.text], "reference": before.text}
            for row, reply, before in zip(rows, ours, theirs, strict=True)
        ]
        return Scores(values=list(values), extras=extras, details=details)

    def _replies(self, ctx: Context, model: Policy, rows: Sequence[Row], temperature: float) -> list[Rollout]:
        return [group.rollouts[0] for group in ctx.sample(model, rows, None, Sampling(self.max_tokens, temperature))]

    def _compare(self, embedder: Policy, these: Sequence[Rollout], those: Sequence[Rollout]) -> list[dict[str, float]]:
        vectors = embeddings(embedder, list(dict.fromkeys(each.text for each in (*these, *those))))
        return [
            {"semantic": max(0.0, round((1 - float(vectors[a.text] @ vectors[b.text])) / 2, 6))}
            | distances(a.text, b.text)
            for a, b in zip(these, those, strict=True)
        ]


def embeddings(model: Policy, texts: Sequence[str]) -> dict[str, NDArray[np.float32]]:
    """The mean output of the last block over each text, at length 1. The first would dwarf the rest, so it goes."""
    import torch

    end, found = min(model.renderer.stop_ids), {}
    samples = [
        Sample.of([end, *ids[:1]], [*ids[1:], end])
        for ids in (model.renderer.ids(t)[: model.context_length - 2] for t in texts)
    ]
    for indices in model.micro_batches(samples):
        with torch.no_grad():
            states = model.block_states([samples[at] for at in indices], len(model.blocks)).float().cpu()
        for at, own in zip(indices, states.split([samples[at].length for at in indices]), strict=True):
            found[texts[at]] = torch.nn.functional.normalize(own.mean(0), dim=0).numpy()
    return found


def distances(this: str, that: str) -> dict[str, float]:
    from scipy.spatial.distance import jensenshannon

    ours, theirs = (Counter(re.findall(r"\w+", text.casefold())) for text in (this, that))
    words = sorted(ours.keys() | theirs.keys())
    ratios = (_ratio(len(this), len(that)), _ratio(this.count("\n") + 1, that.count("\n") + 1))
    apart = float(bool(words))
    if ours and theirs:
        apart = float(np.nan_to_num(jensenshannon([ours[w] for w in words], [theirs[w] for w in words], base=2))) ** 2
    return {
        "lexical": 1 - _ratio(len(ours.keys() & theirs.keys()), len(words)),
        "structural": 1 - math.sqrt(math.prod(ratios)),
        "distributional": apart,
    }


def severities(values: Sequence[float], calibration: Sequence[float]) -> list[int]:
    """From 0 to 4: mild, moderate, severe and critical are so many median absolute deviations above the median."""
    middle = median(calibration)
    spread = median(abs(each - middle) for each in calibration)
    return [sum(value > middle + level * spread for level in LEVELS) for value in values]


def _ratio(one: int, other: int) -> float:
    return min(one, other) / max(one, other) if one or other else 1.0
