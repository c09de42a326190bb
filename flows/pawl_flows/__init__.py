"""Runs pipelines as Prefect flows. The only package that imports Prefect."""

from pawl_flows.api import (
    check_pipeline,
    collect_garbage,
    evaluate_model,
    grade_rows,
    preview_data,
    release_model,
    run_pipeline,
)
from pawl_flows.records import compare_runs, export_model, list_runs, read_lineage, roll_back, write_report
from pawl_flows.schedules import list_schedules, pause_schedule, remove_schedule, schedule_pipeline, trigger_schedule

__all__ = [
    "check_pipeline",
    "collect_garbage",
    "compare_runs",
    "evaluate_model",
    "export_model",
    "grade_rows",
    "list_runs",
    "list_schedules",
    "pause_schedule",
    "preview_data",
    "read_lineage",
    "release_model",
    "remove_schedule",
    "roll_back",
    "run_pipeline",
    "schedule_pipeline",
    "trigger_schedule",
    "write_report",
]
