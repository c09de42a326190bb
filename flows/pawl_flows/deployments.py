"""Schedules as Prefect deployments: one for each pipeline, in a pool of process workers."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID
from zoneinfo import available_timezones

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectAlreadyExists
from prefect.workers.process import ProcessWorker
from pydantic import BaseModel, ValidationError

from pawl.components.durations import duration
from pawl.errors import InputError, unknown
from pawl.lineage.passwords import server_uri, without_password
from pawl.store.workspace import Workspace
from pawl_flows.orchestrator import pages

DEPLOYMENT = "pawl"
ENTRYPOINT = "pawl_flows.scheduled.pipeline"
SHORTEST = timedelta(minutes=1)
Timing = CronSchedule | IntervalSchedule


class Schedule(BaseModel):
    name: str
    file: str
    when: str
    pool: str | None
    paused: bool
    next_run: datetime | None
    """Known once a server that schedules has seen it."""
    last_run: datetime | None
    last_state: str | None
    deployment_id: UUID


class Schedules(BaseModel):
    schedules: list[Schedule]


class Triggered(BaseModel):
    name: str
    flow_run_id: UUID


def timing(cron: str | None, every: str | None, timezone: str) -> Timing:
    if (cron is None) == (every is None):
        raise InputError('Give one of --cron and --every, such as --cron "0 3 * * MON" or --every 7d.')
    if timezone not in available_timezones():
        raise InputError(f'--timezone: no zone "{timezone}". Write it as Europe/Paris, America/New_York or UTC.')
    if cron is not None:
        with suppress(ValidationError):
            if len(cron.split()) == 5 or cron.startswith("@"):
                return CronSchedule(cron=cron, timezone=timezone)
        raise InputError(f'--cron: "{cron}" is no schedule. Give minute, hour, day, month and weekday: "0 3 * * MON".')
    try:
        interval = duration(every)
    except ValueError as error:
        raise InputError(f"--every: {error}") from None
    if interval < SHORTEST:
        raise InputError("--every: the shortest interval is 1m. A bare number is seconds, so give a unit, as in 7d.")
    return IntervalSchedule(interval=interval, anchor_date=datetime.now(UTC) + interval, timezone=timezone)


def require_pool(client: SyncPrefectClient, pool: str) -> None:
    """Make it if it is missing."""
    if not re.fullmatch(r"(?!prefect)\w[\w.-]{0,99}", pool, re.ASCII | re.IGNORECASE):
        raise InputError("--pool: use letters, digits, '_', '-' and '.'. Prefect keeps names that begin with its own.")
    template = ProcessWorker.get_default_base_job_template()
    with suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=pool, type=ProcessWorker.type, base_job_template=template))


class Deployments:
    def __init__(self, client: SyncPrefectClient) -> None:
        self._client = client

    def add(self, name: str, file: Path, overrides: Sequence[str], when: Timing, pool: str) -> Schedule:
        require_pool(self._client, pool)
        uri = server_uri()
        self._client.create_deployment(
            self._client.create_flow_from_name(name),
            DEPLOYMENT,
            schedules=[DeploymentScheduleCreate(schedule=when)],
            concurrency_limit=1,
            parameters={
                "file": str(file),
                "overrides": list(overrides),
                "workspace": str(Workspace.location()),
                "mlflow": without_password(uri) if uri else None,
            },
            work_pool_name=pool,
            entrypoint=ENTRYPOINT,
            paused=False,
        )
        return self._described(name)

    def all(self) -> Schedules:
        return Schedules(schedules=[self._describe(*each) for each in sorted(self._ours().items())])

    def pause(self, name: str, paused: bool) -> Schedule:
        (self._client.pause_deployment if paused else self._client.resume_deployment)(self._find(name).id)
        return self._described(name)

    def trigger(self, name: str) -> Triggered:
        return Triggered(name=name, flow_run_id=self._client.create_flow_run_from_deployment(self._find(name).id).id)

    def remove(self, name: str) -> Schedule:
        removed = self._described(name)
        self._client.delete_deployment(removed.deployment_id)
        return removed

    def _ours(self) -> dict[str, DeploymentResponse]:
        named = DeploymentFilter.model_validate({"name": {"any_": [DEPLOYMENT]}})
        found = pages(lambda **page: self._client.read_deployments(deployment_filter=named, **page))
        return {self._client.read_flow(each.flow_id).name: each for each in found if each.entrypoint == ENTRYPOINT}

    def _find(self, name: str) -> DeploymentResponse:
        if name not in (ours := self._ours()):
            raise InputError(f"There is {unknown('scheduled pipeline', name, ours)}")
        return ours[name]

    def _described(self, name: str) -> Schedule:
        return self._describe(name, self._find(name))

    def _describe(self, name: str, deployment: DeploymentResponse) -> Schedule:
        coming = self._first_run(deployment, "any_", FlowRunSort.EXPECTED_START_TIME_ASC)
        last = self._first_run(deployment, "not_any_", FlowRunSort.START_TIME_DESC)
        return Schedule(
            name=name,
            file=str(deployment.parameters.get("file")),
            when="; ".join(_in_words(each.schedule) for each in deployment.schedules),
            pool=deployment.work_pool_name,
            paused=deployment.paused,
            next_run=coming.expected_start_time if coming else None,
            last_run=last.start_time if last else None,
            last_state=last.state_name if last else None,
            deployment_id=deployment.id,
        )

    def _first_run(self, deployment: DeploymentResponse, scheduled: str, order: FlowRunSort) -> FlowRun | None:
        wanted = {"deployment_id": {"any_": [deployment.id]}, "state": {"type": {scheduled: ["SCHEDULED"]}}}
        found = self._client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(wanted), sort=order, limit=1)
        return found[0] if found else None


def _in_words(when: object) -> str:
    if isinstance(when, CronSchedule):
        return f"{when.cron} ({when.timezone})"
    return f"every {when.interval} ({when.timezone})" if isinstance(when, IntervalSchedule) else str(when)
