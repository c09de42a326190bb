"""What a flow run's page in Prefect shows beside its tasks."""

import os
from contextlib import suppress

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from pawl.results import AttemptResult, RunResult
from pawl_flows.summary import printable, stage_rows

LOG_BYTES = 2**15


def log_attempt(attempt: AttemptResult) -> None:
    with attempt.log.open("rb") as file:
        skipped = file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_BYTES))
        output = file.read().decode(errors="replace").strip()
    whole = [f"The end of {attempt.log} follows."] if skipped else []
    for line in filter(None, [*whole, output, *attempt.notes, *(verdict.reason for verdict in attempt.verdicts)]):
        get_run_logger().info("%s", printable(line))


def post_summary(result: RunResult) -> None:
    headers, rows = stage_rows(result)
    cells = [dict(zip(headers, map(str, row), strict=False)) for row in rows]
    # The run's own record has all of this, so an outage must neither fail the run nor hold it up.
    with suppress(httpx.HTTPError), temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}):
        create_table_artifact(cells, description=f"The stages of the MLflow run {result.run_id}")
