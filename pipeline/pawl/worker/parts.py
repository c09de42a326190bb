"""Draws many prompts in parts, and keeps each finished part, so that a killed profile or metric goes on from there."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from pawl import ranks
from pawl.rollouts import Rollouts
from pawl.samples import Group, Prompt, Rollout
from pawl.store import atomic
from pawl.store.digests import digest

COMPLETIONS = {"cpu": 1024, "cuda": 8192}
"""Eight times the rows in flight, so that the thin end of each part costs little."""
_DRAWN = TypeAdapter(list[tuple[list[int], list[Rollout]]], config=ConfigDict(ser_json_inf_nan="constants"))


def draw_in_parts(
    rollouts: Rollouts,
    prompts: Sequence[Prompt],
    size: int,
    folder: Path,
    advance: Callable[[int], None],
    keep_last: bool,
) -> list[Group]:
    from pawl.engine.states import read

    def path(start: int) -> Path:
        return folder / f"{start}-{digest(repr([rollouts.sampling, prompts[start : start + size]]))}.pt"

    groups: list[Group] = []
    state = None
    while len(groups) < len(prompts) and (kept := ranks.on_first(read)(path(len(groups)))):
        drawn, state = _DRAWN.validate_json(kept["drawn"]), kept["state"]
        part = zip(prompts[len(groups) : len(groups) + size], drawn, strict=True)
        groups += [Group(prompt.row, *each, prompt.index) for prompt, each in part]
    if state:
        rollouts.load_state_dict(state)
        advance(sum(len(group.rollouts) for group in groups))
    for start in range(len(groups), len(prompts), size):
        groups += rollouts.begin(prompts[start : start + size], advance)()
        if (keep_last or len(groups) < len(prompts)) and not rollouts.outage:
            text = _DRAWN.dump_json([(list(each.prompt_ids), list(each.rollouts)) for each in groups[start:]]).decode()
            _keep(path(start), {"drawn": text, "state": rollouts.state_dict()})
    return groups


@ranks.on_first
def _keep(path: Path, part: dict[str, Any]) -> None:
    import torch

    with atomic.writing(path) as file:
        torch.save(part, file)
