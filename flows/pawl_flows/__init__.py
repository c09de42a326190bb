"""Runs pipelines as Prefect flows. The only package that imports Prefect."""

from pawl_flows.api import check_pipeline, collect_garbage, grade_rows, preview_data, run_pipeline

__all__ = ["check_pipeline", "collect_garbage", "grade_rows", "preview_data", "run_pipeline"]
