"""Reads runs back from MLflow, and from nothing else."""

import json
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow.entities import Run, ViewType
from mlflow.exceptions import MlflowException

from pawl.errors import InputError
from pawl.lineage import tags
from pawl.lineage.client import Connection, every
from pawl.lineage.passwords import without_password
from pawl.lineage.trails import AttemptTrail, Lineage, Listed, Registered, RunTrail
from pawl.lineage.versions import Versions
from pawl.results import RunResult, attempt_name
from pawl.store.workspace import Workspace

IS_RUN = f"tags.`{tags.PRECISION}` != ''"
OLDEST_FIRST, NEWEST_FIRST = ["attributes.start_time ASC"], ["attributes.start_time DESC"]
STATUSES = {"FINISHED": "completed", "FAILED": "failed", "KILLED": "stopped"}
TARGETS = "Name a run, a checkpoint's digest, models:/name@alias or models:/name/version. `pawl runs` lists runs."


class History:
    def __init__(self, connection: Connection, workspace: Workspace) -> None:
        self._connection, self._client = connection, connection.client
        self._experiments = connection.experiments()
        self.workspace = workspace
        self.versions = Versions(connection, workspace)

    def runs(self, name: str | None, limit: int) -> list[Listed]:
        """Newest first."""
        found = self._client.get_experiment_by_name(name) if name else None
        if name and not found:
            raise InputError(f'MLflow at {self._connection.shown_uri} has no pipeline "{name}". `pawl runs` lists all.')
        experiments = [found.experiment_id] if found else self._experiments
        search = partial(
            self._client.search_runs, experiments, IS_RUN, ViewType.ACTIVE_ONLY, min(limit, 1000), NEWEST_FIRST
        )
        return list(map(_listed, islice(every(search), limit)))

    def lineage(self, target: str | None) -> Lineage:
        """Of the latest run, if there is no target."""
        run, digest = self._locate(target)
        trails = [self.trail(run)]
        if not trails[0].attempts and trails[0].head != trails[0].base and (maker := self._maker(trails[0].head)):
            digest, trails = trails[0].head, [self.trail(maker)]  # It only released what another run had made.
        while (earlier := self._source_of(trails[0])) and earlier.info.run_id not in {t.run_id for t in trails}:
            trails.insert(0, self.trail(earlier))
        digest = digest or trails[-1].head
        registered = [
            Registered(uri=each.uri, forced=tags.FORCED in each.tags, rolled_back=tags.ROLLED_BACK in each.tags)
            for each in self.versions.with_weights(digest)
        ]
        return Lineage(target=target or run.info.run_id, digest=digest, runs=trails, registered=registered)

    def run(self, target: str) -> RunTrail:
        return self.trail(self._locate(target)[0])

    def trail(self, run: Run) -> RunTrail:
        stored = self.document(run.info.run_id, "result.json")
        if stored is None and tags.OUTPUT in run.data.tags:
            raise InputError(
                f"The files of the run {run.info.run_id} are not at {without_password(run.info.artifact_uri)}. "
                "Read it where they are, or move its workspace back."
            )
        result = RunResult.model_validate(stored) if stored else None
        children = {each.info.run_name: each for each in self._search(f"tags.{tags.PARENT} = '{run.info.run_id}'")}
        attempts = [
            AttemptTrail(**dict(attempt), name=name, stage=stage.name, uses=stage.uses, **_of_child(children.get(name)))
            for stage in (result.stages if result else ())
            for number, attempt in enumerate(stage.attempts, 1)
            if (name := attempt_name(stage.name, number))
        ]
        own = run.data.tags
        return RunTrail(
            **dict(_listed(run)),
            base=own.get(tags.INPUT, ""),
            origin=own.get(tags.ORIGIN, "unknown"),
            versions={key.removeprefix(tags.VERSION): own[key] for key in sorted(own) if key.startswith(tags.VERSION)},
            platform=f"{own.get(tags.DEVICE)}, {own.get(tags.PRECISION)}",
            reason=own.get(tags.REASON),
            data=result.data if result else {},
            base_scores=result.base_scores if result else {},
            attempts=attempts,
            decision=result.release if result else None,
        )

    def tags_of(self, run_id: str) -> dict[str, str]:
        return dict(self._client.get_run(run_id).data.tags)

    def document(self, run_id: str, path: str) -> Any:
        """`None` if the run has no such file."""
        content = self.file(run_id, path)
        return None if content is None else json.loads(content)

    def file(self, run_id: str, path: str) -> bytes | None:
        if path not in (each.path for each in self._client.list_artifacts(run_id, path.rpartition("/")[0] or None)):
            return None
        with TemporaryDirectory() as scratch:
            return Path(self._client.download_artifacts(run_id, path, scratch)).read_bytes()

    def files(self, run_id: str, folder: str) -> dict[str, int]:
        """The size of each file that lies directly in the folder."""
        listed = self._client.list_artifacts(run_id, folder)
        return {each.path: each.file_size or 0 for each in listed if not each.is_dir}

    def figures(self, run_id: str) -> dict[str, int]:
        """The last step of each figure but the scores."""
        latest = self._client.get_run(run_id).data.to_proto().metrics
        return {each.key: each.step for each in latest if not re.match("score/|evaluation/", each.key)}

    def curve(self, run_id: str, name: str) -> list[tuple[int, float]]:
        """In the order in which it was logged, which after a rewind is not that of its steps."""
        points = sorted(self._client.get_metric_history(run_id, name), key=lambda each: (each.timestamp, each.step))
        return [(point.step, point.value) for point in points]

    def keep(self, run_id: str, text: str, path: str) -> None:
        self._client.log_text(run_id, text, path)

    def _locate(self, target: str | None) -> tuple[Run, str | None]:
        """The run, and the checkpoint in it if the target names one."""
        if target is None:
            if latest := self.runs(None, 1):
                return self._client.get_run(latest[0].run_id), None
            raise InputError(f"MLflow at {self._connection.shown_uri} has no run. Start one with `pawl run`.")
        if "@" in target or target.startswith("models:"):
            version = self.versions.resolve(target if target.startswith("models:") else f"models:/{target}")
            digest = self.versions.digest_of(version)
            if run := self._existing(version.tags.get(tags.TRAINED_BY)) or (digest and self._maker(digest)):
                return run, digest
            raise InputError(f"No run of Pawl's in this MLflow made {version.uri}. {TARGETS}")
        if not re.fullmatch("[0-9a-f]{6,32}", target):
            raise InputError(f'"{target}" is no id or digest, which take at least 6 of their digits. {TARGETS}')
        return self._by_digits(target)

    def _by_digits(self, digits: str) -> tuple[Run, str | None]:
        if (run := self._existing(digits)) and tags.PARENT in run.data.tags:
            own = run.data.tags
            if tags.CANDIDATE not in own and own.get(tags.STATUS) != "accepted":
                raise InputError(f"That attempt made no checkpoint. Its run is {own[tags.PARENT]}.")
            return self._client.get_run(own[tags.PARENT]), own.get(tags.CANDIDATE, own[tags.INPUT])
        runs = [run] if run else list(self._search(f"{IS_RUN} and attributes.run_id LIKE '{digits}%'"))
        digests = {each.data.tags[tags.CANDIDATE] for each in self._search(f"tags.`{tags.CANDIDATE}` LIKE '{digits}%'")}
        if len(runs) + len(digests) > 1:
            raise InputError(f"Several runs or checkpoints begin with {digits}. Give more digits.")
        if runs:
            return runs[0], None
        if digests and (maker := self._maker(digest := digests.pop())):
            return maker, digest
        raise InputError(f"No run, and no checkpoint that a stage made, begins with {digits}. {TARGETS}")

    def _source_of(self, trail: RunTrail) -> Run | None:
        """The earlier run that made this one's base."""
        if trail.origin.startswith("models:"):
            try:
                return self._locate(trail.origin)[0]
            except InputError:
                pass  # The version may have been deleted since.
        maker = self._maker(trail.base) if trail.base else None
        return maker if maker and _started(maker) < trail.started else None

    def _maker(self, digest: str) -> Run | None:
        """The first run that accepted the checkpoint, or else the first that made it."""
        attempts = [each.data.tags for each in self._search(f"tags.`{tags.CANDIDATE}` = '{digest}'")]
        first = min(attempts, key=lambda each: each.get(tags.STATUS) != "accepted", default=None)
        return self._existing(first[tags.PARENT]) if first else None

    def _existing(self, run_id: str | None) -> Run | None:
        try:
            return self._client.get_run(run_id) if run_id and len(run_id) == 32 else None
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None

    def _search(self, query: str) -> Iterator[Run]:
        return every(partial(self._client.search_runs, self._experiments, query, ViewType.ALL, order_by=OLDEST_FIRST))


def _started(run: Run) -> datetime:
    return datetime.fromtimestamp(run.info.start_time / 1000, UTC)


def _listed(run: Run) -> Listed:
    own, end = run.data.tags, run.info.end_time
    scores = {name: value for name, value in run.data.metrics.items() if re.fullmatch("score/[^/]+", name)}
    return Listed(
        run_id=run.info.run_id,
        name=run.info.run_name,
        status=STATUSES.get(run.info.status, "running"),
        started=_started(run),
        seconds=(end - run.info.start_time) / 1000 if end else None,
        output=own.get(tags.OUTPUT),
        metrics={name.removeprefix("score/"): value for name, value in sorted(scores.items())},
        release=own.get(tags.RELEASE),
    )


def _of_child(child: Run | None) -> dict[str, Any]:
    """An attempt that MLflow has yet to get, or that someone deleted, has only what the run's result says."""
    if child is None:
        return {}
    datasets = child.inputs.dataset_inputs if child.inputs else []
    return {
        "run_id": child.info.run_id,
        "input": child.data.tags.get(tags.INPUT),
        "options": dict(sorted(child.data.params.items())),
        "data": {each.dataset.name: each.dataset.digest for each in datasets},
    }
