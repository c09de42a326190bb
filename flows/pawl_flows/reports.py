"""What `pawl check`, `pawl preview`, `pawl grade` and `pawl gc` found, for a person to read."""

from collections.abc import Iterable
from itertools import islice
from statistics import fmean
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text

from pawl.check.grade import Graded
from pawl.check.power import GatePower
from pawl.check.preview import Preview, PreviewRow
from pawl.check.report import Report
from pawl.check.resources import Footprint, shown
from pawl.config.findings import Finding
from pawl_flows.summary import printable, say, table

if TYPE_CHECKING:
    from pawl.run.cleanup import Cleanup

COLOURS = {"error": "red", "warning": "yellow", "note": "dim"}
BAR_WIDTH = 40
SHOWN_CHARACTERS = 2000
SHOWN_FAILURES = 10


def print_cleanup(cleanup: "Cleanup", console: Console) -> None:
    if cleanup.removed:
        rows = [[f"{each.path.parent.name}/{each.path.name}", shown(each.bytes)] for each in cleanup.removed]
        console.print(table(["folder", "size"], rows))
    for name, reason in cleanup.kept.items():
        say(console, f"Kept {name}: {reason}.")
    total = shown(sum(each.bytes for each in cleanup.removed))
    console.print(Text(f"{'Would free' if cleanup.dry_run else 'Freed'} {total}."))


def print_report(report: Report, console: Console) -> None:
    if report.data:
        rows = [[name, f"{each.rows:,}", f"{each.dropped_rows:,}", each.path] for name, each in report.data.items()]
        console.print(table(["data", "rows", "dropped", "from"], rows))
    if report.gates:
        console.print(table(["gate", "items", "max_drop", "detects a drop of"], map(_gate_row, report.gates)))
    if report.resources:
        _print_resources(report.resources, console)
    _print_findings(report.findings, console)
    errors = sum(finding.level == "error" for finding in report.findings)
    console.print(Text(f"{errors} to mend before a run." if errors else "Ready to run."))


def print_preview(preview: Preview, console: Console) -> None:
    for row in preview.rows:
        console.rule(Text(printable(f"{row.place}: {len(row.ids):,} tokens")), align="left")
        console.print(_marked(row), soft_wrap=True)
    tallest = max(each.rows for each in preview.histogram)
    bars = [
        [f"{each.low:,} to {each.high:,}", f"{each.rows:,}", "#" * -(-BAR_WIDTH * each.rows // tallest)]
        for each in preview.histogram
    ]
    console.print(table(["tokens", "rows", ""], bars))
    stops = ", ".join(f"{token} ({number})" for token, number in preview.stop_tokens.items())
    learnt = any(row.spans for row in preview.rows)
    lines = [
        "Tokens between [[ and ]] carry loss." if learnt else "These rows are shown as prompts: some have no reply.",
        f"Stop tokens: {stops}",
        f"{preview.data}: {preview.kept:,} rows of {preview.tokens:,} tokens in all; {preview.dropped:,} dropped.",
    ]
    say(console, "\n".join(lines))
    _print_findings(preview.findings, console)


def print_graded(graded: Graded, console: Console) -> None:
    counts = [[status.replace("_", " "), f"{count:,}"] for status, count in graded.grades.counts.most_common()]
    console.print(table(["status", "rows"], counts))
    for place, reason in islice(graded.failures.items(), SHOWN_FAILURES):
        say(console, f"{place}: no score, because {reason}", "yellow")
    scores = [score for score in graded.scores if score is not None]
    mean = f"Mean score {fmean(scores):.4f}" if scores else "No score"
    console.print(Text(f"{mean} over {len(scores):,} of {len(graded.scores):,} rows."))


def _gate_row(gate: GatePower) -> list[str]:
    unit = "" if gate.unit == "score" else " deviations of an item's change"
    drop = f"{gate.detectable_drop:.3f}{unit}" if gate.detectable_drop else "none" if gate.items else "unknown"
    return [gate.metric, f"{gate.items:,}" if gate.items else "-", f"{gate.max_drop:g}" if gate.max_drop else "-", drop]


def _print_resources(resources: Footprint, console: Console) -> None:
    rows = [
        [f"{name}: memory", shown(size), shown(resources.memory_available)] for name, size in resources.memory.items()
    ]
    rows.append(["disk", shown(resources.disk), shown(resources.disk_available)])
    model = f"{resources.parameters / 1e6:,.1f}M parameters, {resources.device}, {resources.precision}"
    console.print(table([model, "estimated", "available"], rows))


def _print_findings(findings: Iterable[Finding], console: Console) -> None:
    for finding in findings:
        line = Text.assemble((f"{finding.level}: ", COLOURS[finding.level]), printable(str(finding)))
        console.print(line, soft_wrap=True)


def _marked(row: PreviewRow) -> Text:
    marked, cursor = Text(), 0
    for start, end in row.spans:
        marked.append(_shortened(row.text[cursor:start]), "dim")
        marked.append(f"[[{_shortened(row.text[start:end])}]]", "green")
        cursor = end
    return marked.append(_shortened(row.text[cursor:]), "dim")


def _shortened(text: str) -> str:
    if (extra := len(text) - SHOWN_CHARACTERS) > 100:
        half = SHOWN_CHARACTERS // 2
        text = f"{text[:half]} <{extra:,} characters not shown> {text[-half:]}"
    return printable(text)
