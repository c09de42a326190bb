"""Rows that lack what their reader needs: a prompt, a reply to learn, a column, or a gold answer that can be read."""

from collections.abc import Mapping, Sequence
from contextlib import chdir
from itertools import product

import numpy as np

from pawl.check.uses import Use, uses
from pawl.components.base import Component
from pawl.components.kinds import Reward, Stage
from pawl.components.options import Location, find
from pawl.config.findings import Finding
from pawl.config.plan import Plan
from pawl.data.columns import NAMES, cell
from pawl.data.prepare import without
from pawl.data.rows import Row, has_lesson
from pawl.data.shapes import DROP_ADVICE
from pawl.data.views import chunks
from pawl.errors import PawlError
from pawl.store.digests import code_digests, digest
from pawl.store.rows import DataSet, RowFault
from pawl.store.workspace import Workspace
from pawl.worker.setup import options_digest

ROWS_AT_ONCE = 10_000


def check_rows(
    plan: Plan, workspace: Workspace, given: Mapping[str, DataSet], golds: int | None, broken: Sequence[Component]
) -> tuple[dict[str, DataSet], list[Finding]]:
    """The data without what `drop_bad_rows` lets go. `broken` components cannot work here, and so are not asked."""
    data, findings = dict(given), []
    for use in uses(plan.pipeline):
        for name, (where, reader) in product(filter(data.__contains__, use.data.names), _readers(use)):
            if isinstance(reader, Reward) and any(part in broken for part in find(reader, Component)):
                continue
            reads, read = use.owner.reads if reader is use.owner else "rows", data[name]
            unwanted = np.zeros(read.rows, np.bool_)
            for fault in _cached_faults(plan, workspace, reader, reads, name, read, golds):
                if fault.fatal and plan.pipeline.source_of(name).drop_bad_rows and not fault.is_most:
                    unwanted[fault.rows] = True
                else:
                    findings.append(_finding(where, fault, read, workspace))
            data[name] = without(workspace.data, read, unwanted, f"rows that lack what {reader.uses} needs")
    return data, findings


def _cached_faults(
    plan: Plan, workspace: Workspace, reader: Component, reads: str, name: str, data: DataSet, golds: int | None
) -> list[RowFault]:
    if isinstance(reader, Reward):
        demand: object = options_digest(reader, plan.folder)
    elif reader.columns() or reads != "rows":
        demand = [reader.uses, sorted(reader.columns()), reads, code_digests(Component)]
    else:
        return []
    key = digest([demand, name, data.digest, golds])
    if (faults := workspace.row_faults.get(key)) is None:
        with chdir(plan.folder):  # As in a worker.
            faults = _faults(reader, reads, workspace.data.rows(data, name), golds)
        workspace.row_faults.put(key, faults)
    return faults


def _faults(reader: Component, reads: str, rows: Sequence[Row], golds: int | None) -> list[RowFault]:
    """Gold answers are tried on about `golds` rows, evenly spread."""
    found: dict[str, RowFault] = {}
    stride = max(1, len(rows) // golds) if golds else 1

    def add(kind: str, index: int, reason: str, fatal: bool) -> None:
        if kind not in found:
            among = len(rows) if fatal else len(range(0, len(rows), stride))
            found[kind] = RowFault(reason=reason, among=among, fatal=fatal)
        found[kind].rows.append(index)

    for number, chunk in enumerate(chunks(rows, ROWS_AT_ONCE)):
        to_try: dict[int, tuple[Reward, dict[int, Row]]] = {}
        for index, row in enumerate(chunk, number * ROWS_AT_ONCE):
            try:
                parts = reader.applied_to(row) if isinstance(reader, Reward) else [reader]
            except PawlError as error:
                add("route", index, str(error).removesuffix("."), fatal=True)
                continue
            for part in parts:
                if lack := _lack(part, reads, row):
                    add(lack, index, lack, fatal=True)
                elif isinstance(part, Reward) and index % stride == 0:
                    to_try.setdefault(id(part), (part, {}))[1][index] = row
        for reward, tried in to_try.values():
            for index, reason in zip(tried, reward.gold_faults(list(tried.values())), strict=True):
                if reason:
                    add(reward.uses, index, f"{reward.uses} cannot grade it, because {reason}", fatal=False)
    return list(found.values())


def _readers(use: Use) -> list[tuple[Location, Component]]:
    """A reward that is made of others answers for them."""
    found = list(use.components()) or [(use.where, use.owner)]
    inner = {id(part) for _, each in found if isinstance(each, Reward) for part in find(each, Component)[1:]}
    if isinstance(use.owner, Stage) and not use.owner.grades():
        inner |= set(map(id, find(use.owner, Reward)))
    return [(where, component) for where, component in found if id(component) not in inner]


def _lack(reader: Component, reads: str, row: Row) -> str | None:
    if reads == "conversations" and not has_lesson(row):
        return f"{reader.uses} needs `response`, or an assistant turn to learn. {_advice('response')}"
    for column in (*(["prompt"] if reads == "prompts" else []), *reader.columns()):
        if row.get(column) != [] and cell(row, column) is None:
            return f"{reader.uses} needs `{column}`. {_advice(column)}"
    return None


def _advice(column: str) -> str:
    return f"Fill it in, or name its column with `{column}:`" if column in NAMES else "Fill it in"


def _finding(where: Location, fault: RowFault, data: DataSet, workspace: Workspace) -> Finding:
    tried = " that were tried" if fault.among < data.rows else ""
    extent = f"{len(fault.rows):,} of {fault.among:,} rows{tried}, first at {workspace.data.place(data, fault.rows[0])}"
    if fault.fatal:
        return Finding.at(where, f"{extent}: {fault.reason}." + ("" if fault.is_most else f" {DROP_ADVICE}"))
    if fault.is_most:
        return Finding.at(where, f"{extent}: {fault.reason}. Name another column with `answer:`, or another reward.")
    return Finding.at(where, f"{extent}: {fault.reason}. Such rows get no score.", "warning")
