"""A run's result for a person to read."""

import re
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from pawl.gates.statistics import Estimate
from pawl.results import AttemptResult, RunResult, Summaries, attempt_name, values

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Reasons and notes may quote a user or a model, whose text must not drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


def verdict_of(attempt: AttemptResult) -> Text:
    cached = " (cached)" if attempt.cached else ""
    if attempt.reason:
        return Text(f"rolled back{cached}", "red")
    if any(verdict.status == "inconclusive" for verdict in attempt.verdicts):
        return Text(f"accepted, flagged{cached}", "yellow")
    return Text(f"accepted{cached}", "green")


def print_summary(result: RunResult, console: Console) -> None:
    attempts = _attempts(result)
    if result.base_scores or attempts:
        console.print(table(*stage_rows(result)))
    for name, attempt in attempts.items():
        if attempt.evaluations:
            console.print(_evaluation_table(name, attempt.evaluations))
    for line in [
        *map(str, result.findings),
        *_failed_grades("base", result.base_scores),
        *_remarks(attempts),
        "",
        *_ending(result),
    ]:
        say(console, line)


def say(console: Console, text: str, style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def table(headers: Iterable[str], rows: Iterable[Iterable[str | Text]], title: str | None = None) -> Table:
    """Cells are shown as they are, and never read as markup."""
    built = Table(box=box.SIMPLE_HEAD, title=title, title_justify="left", pad_edge=False)
    for header in headers:
        built.add_column(Text(printable(header)), overflow="fold")
    for row in rows:
        built.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    return built


def stage_rows(result: RunResult) -> tuple[list[str], list[list[str | Text]]]:
    """The headers and the rows of the summary's table."""
    attempts = _attempts(result)

    def cells(scores: Summaries) -> list[str]:
        found = values(scores)
        return ["-" if found.get(name) is None else f"{found[name]:.3f}" for name in result.base_scores]

    rows: list[list[str | Text]] = [["base", *cells(result.base_scores)]]
    rows += [[name, *cells(each.scores), verdict_of(each), f"{each.seconds:.0f} s"] for name, each in attempts.items()]
    rows += [[stage.name, *cells({}), Text("skipped", "dim")] for stage in result.stages if stage.status == "skipped"]
    return ["stage", *result.base_scores, "verdict", "time"], rows


def _attempts(result: RunResult) -> dict[str, AttemptResult]:
    return {
        attempt_name(stage.name, number): attempt
        for stage in result.stages
        for number, attempt in enumerate(stage.attempts, 1)
    }


def _evaluation_table(name: str, evaluations: dict[str, Summaries]) -> Table:
    rows = []
    for metric in dict.fromkeys(metric for scores in evaluations.values() for metric in scores):
        shown = {checkpoint: scores[metric] for checkpoint, scores in evaluations.items() if metric in scores}
        for index, (checkpoint, summary) in enumerate(shown.items()):
            extras = [f"{extra} {estimate.value:.3g}" for extra, estimate in summary.extras.items()]
            failed = [f"{summary.grades.failed} without a score"] if summary.grades.failed else []
            also = ", ".join([*extras, *failed, *filter(None, [summary.flaw])])
            rows.append(["" if index else metric, checkpoint, _with_interval(summary.score), also])
    return table(["metric", "checkpoint", "score [95% interval]", "also"], rows, title=f" {name}")


def _with_interval(score: Estimate | None) -> str:
    return f"{score.value:.3f} [{score.low:.3f}, {score.high:.3f}]" if score else "-"


def _failed_grades(name: str, scores: Summaries) -> Iterator[str]:
    return (f"{name}: grades of {metric}: {each.grades}." for metric, each in scores.items() if each.grades.failed)


def _remarks(attempts: dict[str, AttemptResult]) -> Iterator[str]:
    for name, attempt in attempts.items():
        flags = [f"{verdict.reason}." for verdict in attempt.verdicts if verdict.status == "inconclusive"]
        yield from (f"{name}: {remark}" for remark in [*attempt.notes, *flags])
        yield from _failed_grades(name, attempt.scores)
        if attempt.reason:
            yield f"{name} was rolled back: {attempt.reason}"
            if not attempt.verdicts:
                yield f"  Log: {attempt.log}"


def _ending(result: RunResult) -> Iterator[str]:
    yield f"Run failed. {result.reason}" if result.reason else "Run completed."
    if (release := result.release) and release.status == "released":
        yield f"Release: {release.uri} is now version {release.version}."
        yield from [f"It was forced past its gates: {release.reason}"] if release.reason else []
    elif release and release.status == "unchanged":
        yield f"Release: {release.uri} stays as it is. {release.reason}"
    yield f"Model:   {result.checkpoint.path}"
    server = f" at {result.tracking_uri}" if result.tracking_uri.startswith("http") else ""
    yield f"Run:     {result.run_id}{server}. See it with `pawl lineage`, `pawl report` or `pawl ui`."
