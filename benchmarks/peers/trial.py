"""One contender on one workload. `python -m benchmarks.peers.trial FOLDER` runs FOLDER/trial.json."""

import resource
import sys
import zlib
from collections.abc import Sequence
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from benchmarks.peers.workloads import Workload
from pydantic import BaseModel
from transformers import AutoTokenizer

from pawl import Reward, Row, batches
from pawl.processes import exit_with_parent
from pawl.worker.setup import Platform
from pawl_plugins.rewards.math import Math

LR = 1e-6
SEED = 0


class Untied(Reward):
    uses = "untied"

    def score(self, rows: Sequence[Row], completions: Sequence[str]) -> list[float | None]:
        return [zlib.crc32(completion.encode()) / 2**32 for completion in completions]


class Step(BaseModel):
    seconds: float
    tokens: float
    """Learnt in SFT, and drawn otherwise."""
    learnt: float = 1.0
    """The share of those that had a gradient."""


class Timing(BaseModel):
    steps: list[Step]
    peak_bytes: int


class Trial(BaseModel):
    workload: Workload
    platform: Platform
    model: Path
    rows: list[dict[str, str]]
    scratch: Path
    runner: str = ""
    settings: dict[str, Any] = {}

    @property
    def reward(self) -> Reward:
        return Math() if self.workload.real_reward else Untied()

    @property
    def batches(self) -> Sequence[list[dict[str, str]]]:
        """The order in which Pawl's stages take the rows, for the peers to follow."""
        return batches(self.rows, self.workload.batch_size, len(self.rows), SEED)

    @cached_property
    def tokenizer(self) -> Any:
        return AutoTokenizer.from_pretrained(self.model)

    def prompt_ids(self, row: dict[str, str]) -> list[int]:
        messages = [{"role": "user", "content": row["prompt"]}]
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    def pair(self, row: dict[str, str]) -> dict[str, Any]:
        """The rejected response is the solution of the row before."""
        sides = {"chosen": row, "rejected": self.rows[self.rows.index(row) - 1]}
        turns = {side: [{"role": "assistant", "content": each["response"]}] for side, each in sides.items()}
        return {"prompt": [{"role": "user", "content": row["prompt"]}]} | turns

    def response_ids(self, row: dict[str, str]) -> list[int]:
        return [*self.tokenizer.encode(row["response"], add_special_tokens=False), self.tokenizer.eos_token_id]


def main(folder: Path) -> None:
    trial = Trial.model_validate_json((folder / "trial.json").read_bytes())
    module, function = trial.runner.split(":")
    steps = getattr(import_module(f"benchmarks.peers.{module}"), function)(trial)
    on_host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    peak = torch.cuda.max_memory_allocated() if trial.platform.device == "cuda" else on_host
    (folder / "timing.json").write_text(Timing(steps=map(dict, steps), peak_bytes=peak).model_dump_json())


if __name__ == "__main__":
    exit_with_parent()
    main(Path(sys.argv[1]))
