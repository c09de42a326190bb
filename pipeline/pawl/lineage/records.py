"""One MLflow run, the parent's or an attempt's, written in MLflow's own vocabulary."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from mlflow.entities import (
    Dataset,
    DatasetInput,
    InputTag,
    LoggedModel,
    LoggedModelInput,
    LoggedModelOutput,
    Metric,
    Param,
    Run,
    RunTag,
    ViewType,
)
from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH, MAX_PARAM_VAL_LENGTH
from pydantic_core import to_jsonable_python

from pawl.gates.verdicts import Verdict
from pawl.lineage.client import Connection
from pawl.lineage.tags import PARENT
from pawl.results import Summaries
from pawl.store.rows import DataSet


def create_run(connection: Connection, name: str, tags: Mapping[str, str]) -> str:
    run_id: str = connection.client.create_run(connection.experiment_id, tags=dict(tags), run_name=name).info.run_id
    return run_id


class Record:
    """Writing the same thing twice leaves it there once. Times are in milliseconds."""

    def __init__(self, connection: Connection, run_id: str) -> None:
        self._connection = connection
        self._client = connection.client
        self.run_id = run_id
        self._children: dict[str, Record] = {}

    @cached_property
    def experiment_id(self) -> str:
        return str(self._client.get_run(self.run_id).info.experiment_id)

    def child(self, name: str, tags: Mapping[str, str], at: int) -> "Record":
        if name not in self._children:
            tags = {**tags, PARENT: self.run_id}
            found = self._search(f"attributes.run_name = '{name}'")
            run = found[0] if found else self._client.create_run(self.experiment_id, at, tags, name)
            self._children[name] = Record(self._connection, run.info.run_id)
        return self._children[name]

    def open_children(self) -> list["Record"]:
        return [Record(self._connection, run.info.run_id) for run in self._search("attributes.status = 'RUNNING'")]

    def options(self, options: object, file_name: str) -> None:
        """As parameters, for search, and whole in a file, since parameters have a length limit."""
        plain = to_jsonable_python(options)
        params = {tag_key(key): value[:MAX_PARAM_VAL_LENGTH] for key, value in _flatten(plain)}
        self._client.log_batch(self.run_id, params=[Param(*param) for param in params.items()])
        self.document(plain, file_name)

    def tags(self, tags: Mapping[str, object]) -> None:
        given = [RunTag(tag_key(key), str(value)[:5000]) for key, value in tags.items() if value is not None]
        self._client.log_batch(self.run_id, tags=given)

    def curves(
        self, points: Iterable[tuple[int, Mapping[str, float]]], at: int, model: LoggedModel | None = None
    ) -> None:
        model_id = model.model_id if model else None
        metrics = [
            Metric(tag_key(name), value, at, step, model_id=model_id)
            for step, figures in points
            for name, value in figures.items()
        ]
        self._client.log_batch(self.run_id, metrics)

    def scores(
        self, summaries: Summaries, at: int, step: int = 0, model: LoggedModel | None = None, prefix: str = "score"
    ) -> None:
        figures: dict[str, float] = {}
        for metric, summary in summaries.items():
            if score := summary.score:
                name = f"{prefix}/{metric}"
                figures |= {name: score.value, f"{name}/low": score.low, f"{name}/high": score.high}
                figures |= {f"{name}/{extra}": estimate.value for extra, estimate in summary.extras.items()}
            figures |= {f"{prefix}/{metric}/grades/{status}": n for status, n in summary.grades.counts.items()}
        self.curves([(step, figures)], at, model)

    def verdicts(self, verdicts: Sequence[Verdict]) -> None:
        if verdicts:
            self.tags({f"pawl.verdict.{verdict.metric}": verdict.status for verdict in verdicts})
            self.document(verdicts, "verdicts.json")

    def inputs(self, data: Mapping[str, DataSet], uses: Mapping[str, str], models: Sequence[LoggedModel]) -> None:
        """`uses` names the data sets that are read, each with the use that it is put to."""
        datasets = [
            DatasetInput(
                Dataset(
                    name,
                    data[name].digest,
                    "local",
                    json.dumps({"uri": data[name].path}),
                    profile=json.dumps({"num_rows": data[name].rows, "dropped": data[name].dropped}),
                ),
                [InputTag("mlflow.data.context", use)],
            )
            for name, use in uses.items()
        ]
        model_ids = dict.fromkeys(model.model_id for model in models)
        self._client.log_inputs(self.run_id, datasets, list(map(LoggedModelInput, model_ids)))

    def output(self, model: LoggedModel) -> None:
        outputs = self._client.get_run(self.run_id).outputs
        if not (outputs and outputs.model_outputs):
            self._client.log_outputs(self.run_id, [LoggedModelOutput(model.model_id, step=0)])

    def document(self, content: object, file_name: str) -> None:
        self._client.log_text(self.run_id, json.dumps(to_jsonable_python(content), indent=1), file_name)

    def file(self, path: Path) -> None:
        self._client.log_artifact(self.run_id, str(path))

    def folder(self, folder: Path, name: str) -> None:
        self._client.log_artifacts(self.run_id, str(folder), name)

    def end(self, status: str, at: int) -> None:
        """`FINISHED`, `FAILED` or `KILLED`."""
        self._client.set_terminated(self.run_id, status, at)

    @contextmanager
    def failed_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._client.set_terminated(self.run_id, "FAILED")
            raise

    def _search(self, condition: str) -> list[Run]:
        query = f"tags.{PARENT} = '{self.run_id}' and {condition}"
        return list(self._client.search_runs([self.experiment_id], query, ViewType.ALL))


def tag_key(name: str) -> str:
    """MLflow takes only some characters, and only names that are tidy as paths."""
    parts = re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_")).split("/")
    return "/".join(part.strip(".") or "_" for part in parts)[:MAX_ENTITY_KEY_LENGTH]


def _flatten(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _flatten(child, f"{path}.{key}" if path else key)
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)
