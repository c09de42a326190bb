"""Picks one of a task's figures, and makes sure that it is the mean of the items' scores, as a gate assumes."""

from collections.abc import Collection, Sequence
from typing import Any

from pawl import StageError


def choose_figure(name: str, loaded: Any, metric: str | None, filter_name: str | None) -> tuple[str, str]:
    from lm_eval.api.metrics import mean, nanmean

    tasks = list(loaded["tasks"].values())
    metric = _choose(name, "metric", metric, [task.aggregation() for task in tasks])
    filters = [[each["name"] for each in task.config.filter_list or [{"name": "none"}]] for task in tasks]
    filter_name = _choose(name, "filter", filter_name, filters)

    if any(task.aggregation()[metric] not in (mean, nanmean) for task in tasks):
        raise StageError(f'`{metric}` of "{name}" is no mean of scores per item, so it cannot gate. Choose another.')
    if not all(task.higher_is_better().get(metric) for task in tasks):
        raise StageError(f'`{metric}` of "{name}" is not marked `higher_is_better`, which lm_eval needs.')
    aggregates = (name in loaded["groups"] and loaded["groups"][name].aggregate_metric_list) or []
    if any(each.metric == metric and not each.weight_by_size for each in aggregates):
        raise StageError(
            f'The group "{name}" weighs tasks alike, and a gate weighs items alike. '
            "Measure its tasks one by one, or define a group with `weight_by_size: true` in `task_folder`."
        )
    return metric, filter_name


def _choose(name: str, option: str, wanted: str | None, offers: Sequence[Collection[str]]) -> str:
    shared = sorted(set.intersection(*map(set, offers)))
    if not shared:
        raise StageError(f'The tasks of "{name}" have no {option} in common. Measure them one by one.')
    if wanted is None and len(shared) == 1:
        return shared[0]
    if wanted not in shared:
        raise StageError(f'Set `{option}` to one that "{name}" has: {", ".join(shared)}.')
    return wanted
