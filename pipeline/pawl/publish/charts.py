"""The report's charts, as SVG images in `data:` addresses. Nothing in an image can run."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pawl.gates.statistics import Estimate

KEPT, REJECTED = "#1f6f5c", "#b3372f"
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "text.parse_math": False,
}


def address(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


@rc_context(STYLE)
def score_chart(metric: str, points: Sequence[tuple[str, Estimate, bool]]) -> str:
    """Each point is a name, a score, and whether it was accepted."""
    figure = Figure(figsize=(3.6, 0.9 + 0.24 * len(points)))
    axes = figure.subplots()
    for row, (_, score, accepted) in enumerate(points):
        colour = KEPT if accepted else REJECTED
        axes.hlines(row, score.low, score.high, colour)
        axes.plot(score.value, row, "o" if accepted else "X", color=colour)
    axes.set_yticks(range(len(points)), [name for name, _, _ in points])
    axes.set(title=metric, ylim=(len(points) - 0.5, -0.5))
    return _svg(figure)


@rc_context(STYLE)
def curve_chart(curves: Mapping[str, Sequence[tuple[int, float]]], accepted: bool) -> str:
    figure = Figure(figsize=(2.2 * len(curves), 1.7))
    for axes, (name, points) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        axes.plot(*zip(*points, strict=True), "." if len(points) < 2 else "-", color=KEPT if accepted else REJECTED)
        axes.set(title=name, xlabel="step")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    return _svg(figure)


def _svg(figure: Figure) -> str:
    figure.savefig(buffer := BytesIO(), format="svg", metadata={"Date": None})
    return address(buffer.getvalue(), "image/svg+xml")
