"""`pawl grade`: a reward, run on completions in a file."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from pawl.check.data import check_components
from pawl.components.kinds import Reward
from pawl.components.options import ModelRef, Options, find
from pawl.components.registry import Registry
from pawl.config import file
from pawl.config.findings import Finding, refuse
from pawl.data.columns import Columns, Shape, cell
from pawl.data.files import find_files
from pawl.data.readers import read_file
from pawl.data.readers.text import folded
from pawl.data.rows import SOURCE
from pawl.data.shapes import to_row
from pawl.errors import InputError, unknown
from pawl.grades import Grade, Reply, Status, Tally, grade_in_parts, grading
from pawl.run.models import pin
from pawl.store.workspace import Workspace
from pawl.worker.context import Context
from pawl.worker.hardware import detect
from pawl.worker.setup import Setup

REPLIES_AT_ONCE = 4096


class Graded(BaseModel):
    scores: list[float | None] = []
    statuses: list[Status] = []
    failures: dict[str, str] = {}
    """Why each row without a score has none, by its place."""
    grades: Tally = Tally()


class _Request(Options):
    reward: Reward
    columns: Columns


def grade_file(path: str, reward: Any, columns: Mapping[str, str], plugins: Sequence[Path] = ()) -> Graded:
    """`reward` is written as in a pipeline file, or is that YAML. `columns` maps `completion`, `answer` and so on."""
    completion = columns.get("completion", "completion")
    given = {
        "reward": file.parse(reward.encode(), "--reward") if isinstance(reward, str) else reward,
        "columns": {role: column for role, column in columns.items() if role != "completion"},
    }
    try:
        request = _Request.model_validate(given, context=Registry(plugins))
    except ValidationError as error:
        refuse(Finding.at(fault["loc"], fault["msg"]) for fault in error.errors())
    refuse(check_components(request, Path.cwd())[0])

    # A first pass, so that a fault in the last row costs no grading.
    lacks = Counter(_lack(request.reward, reply) for _, reply in _replies(path, completion, request))
    if None not in lacks:
        raise InputError(f"{path}: {next(iter(lacks))}. Name it with --column." if lacks else f"{path} has no rows.")
    result, placed = Graded(), _replies(path, completion, request)

    def lacking(replies: Sequence[Reply]) -> list[Grade]:
        return [Grade(None, "bad_gold", str(_lack(request.reward, reply))) for reply in replies]

    with grading(request.reward, _context(request.reward)) as grade:
        while batch := list(islice(placed, REPLIES_AT_ONCE)):
            replies = [reply for _, reply in batch]
            grades = grade_in_parts(replies, [lacking if _lack(request.reward, each) else grade for each in replies])
            result.scores += [each.score for each in grades]
            result.statuses += [each.status for each in grades]
            result.failures |= {at: g.reason for (at, _), g in zip(batch, grades, strict=True) if g.score is None}
            result.grades.add(grades)
    return result


def _replies(path: str, completion: str, request: _Request) -> Iterator[tuple[str, Reply]]:
    @cache
    def layout(names: tuple[str, ...]) -> tuple[str, Shape]:
        own = [name for name in names if folded(name) == folded(completion)]
        return next(iter(own), completion), request.columns.shape([n for n in names if n not in own]).lenient()

    def is_column(name: str) -> bool:
        return folded(name) == folded(completion) or request.columns.is_column(name)

    for each in find_files(path, Path.cwd(), None, None).files:
        source = {SOURCE: Path(each.name).stem}
        for place, record in read_file(each.fetch(), each.name, is_column, Counter()):
            try:
                column, shape = layout(tuple(record))
                text, row = _completion(record, column), source | to_row(record, shape)
            except InputError as error:
                raise InputError(f"{each.name}, {place}: {error}") from None
            yield f"{each.name}, {place}", Reply(row, text)


def _lack(reward: Reward, reply: Reply) -> str | None:
    for part in reward.applied_to(reply.row):
        for column in part.columns():
            if cell(reply.row, column) is None:
                return f"{part.uses} needs `{column}`"
    return None


def _completion(record: Mapping[str, Any], column: str) -> str:
    text = record[column] if column in record else cell(record, column)
    if text is None and column not in record:
        raise InputError(f"{unknown('column', column, record)} Name it with --column completion=NAME.")
    if isinstance(text, list) and text and isinstance(text[-1], Mapping):
        text = text[-1].get("content")
    if not isinstance(text, str | int | float):
        raise InputError(f"`{column}` must be text, not {repr(text)[:60]}.")
    return str(text)


def _context(reward: Reward) -> Context | None:
    """Only a reward that loads a model needs one."""
    if not (models := find(reward, ModelRef)):
        return None
    workspace, folder = Workspace(), Path.cwd()
    pinned = {str(model): pin(model, folder, workspace, "grade")[0] for model in models}
    shared = {"seed": 0, "chat": {}, "sampler": "torch", "data": {}}
    setup = Setup(workspace=workspace.root, folder=folder, platform=detect("auto"), models=pinned, **shared)
    return Context(setup, reward, 0, lambda event: None)
