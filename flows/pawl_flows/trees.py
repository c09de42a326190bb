"""Lineage, runs, schedules and plugins, for a person to read."""

from __future__ import annotations

import json
from datetime import datetime
from typing import TYPE_CHECKING

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from pawl.results import Summaries, values
from pawl_flows.summary import printable, say, table, verdict_of

if TYPE_CHECKING:
    from pawl.components.catalogue import Catalogue, Entry
    from pawl.lineage.trails import AttemptTrail, Lineage, Runs, RunTrail
    from pawl_flows.deployments import Schedules

SHORT = 8


def print_lineage(lineage: Lineage, console: Console) -> None:
    tree = Tree(Text(printable(lineage.runs[0].origin), "bold"))
    for run in lineage.runs:
        branch = tree.add(_run_line(run))
        for attempt in run.attempts:
            node = branch.add(_attempt_line(attempt, lineage.digest))
            if attempt.reason:
                node.add(Text(printable(attempt.reason), "dim"))
        if release := run.decision:
            outcome = f"version {release.version}" if release.status == "released" else release.reason
            branch.add(Text(printable(f"{release.uri} {release.status}: {outcome}")))
    console.print(tree)
    for version in lineage.registered:
        say(console, f"{lineage.digest[:SHORT]} is registered as {version}.")


def print_runs(found: Runs, console: Console) -> None:
    metrics = list(dict.fromkeys(name for run in found.runs for name in run.metrics))
    rows = [
        [
            *(run.run_id[:SHORT], run.name, _local(run.started), run.status),
            *(f"{run.metrics[name]:.3f}" if name in run.metrics else "-" for name in metrics),
            run.release or "",
        ]
        for run in found.runs
    ]
    console.print(table(["run", "pipeline", "started", "status", *metrics, "release"], rows))
    if found.differences:
        rows = [[key, *((value or "-")[:200] for value in each)] for key, each in found.differences.items()]
        console.print(table(["differs in", *(run.run_id[:SHORT] for run in found.runs)], rows))


def print_schedules(found: Schedules, console: Console) -> None:
    rows = [
        [
            *(each.name, each.when, each.pool or "-", "paused" if each.paused else _local(each.next_run)),
            f"{each.last_state}, {_local(each.last_run)}" if each.last_state else "-",
        ]
        for each in found.schedules
    ]
    console.print(table(["pipeline", "when", "pool", "next run", "last run"], rows))


def print_catalogue(catalogue: Catalogue, console: Console, in_full: bool) -> None:
    if in_full:
        for each in catalogue.components:
            say(console, f"{each.kind} {_title(each)}, from {each.package} {each.version}\n{each.description}")
            rows = [[option.name, option.type, option.default, option.description] for option in each.options]
            console.print(table(["option", "type", "default", "meaning"], rows))
            if each.methods:
                presets = [[name, json.dumps(preset).replace('"', "")] for name, preset in each.methods.items()]
                console.print(table(["method", "stands for"], presets))
    else:
        rows = [
            [
                each.kind,
                _title(each),
                f"{each.package} {each.version}",
                ", ".join(option.name for option in each.options),
            ]
            for each in catalogue.components
        ]
        console.print(table(["kind", "name", "package", "options"], rows))
    for fault in catalogue.faults:
        say(console, fault, "red")


def _title(entry: Entry) -> str:
    return f"{entry.name} ({entry.method})" if entry.method else entry.name


def _run_line(run: RunTrail) -> Text:
    title = f"{run.name}, run {run.run_id[:SHORT]}, {_local(run.started)}, {run.status}"
    return Text.assemble((printable(title), "bold"), printable(f"\nfrom {run.base[:SHORT]}{_scores(run.base_scores)}"))


def _attempt_line(attempt: AttemptTrail, target: str) -> Text:
    made = f" {attempt.candidate[:SHORT]}" if attempt.candidate else ""
    trained_on = [name for name in attempt.data if name in attempt.data_names]
    data = "".join(f", data {name} {attempt.data[name][:SHORT]}" for name in trained_on)
    mark = "  <- this checkpoint" if attempt.candidate == target else ""
    scores = _scores(attempt.scores) if attempt.candidate else ""
    return Text.assemble(
        printable(f"{attempt.name}{made}: "), verdict_of(attempt), printable(scores + data), (mark, "bold")
    )


def _scores(summaries: Summaries) -> str:
    return "".join(f", {name} {value:.3f}" for name, value in values(summaries).items() if value is not None)


def _local(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}" if moment else "-"
