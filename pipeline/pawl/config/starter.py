"""The small project that `pawl init` writes."""

import json
import random
from itertools import product
from pathlib import Path

from pawl.components.registry import Registry
from pawl.config.schema import pipeline_schema
from pawl.errors import InputError

SCHEMA = "pipeline.schema.json"
PIPELINE = """\
# yaml-language-server: $schema={schema}
name: sums
model: {model}

data:
  train: {{path: train.jsonl, hold_out: {{dev: 48}}}}

metrics:
  task: {{uses: accuracy, data: dev, reward: math, max_tokens: 32}}

# A stage that fails a gate is rolled back. `max_drop` compares with the best model so far.
gates:
  task: {{min: 0.6}}

stages:
  - {{uses: sft, data: train, lr: 5e-5, steps: 12, batch_size: 8}}

release: {{alias: champion}}
"""
ROWS = 144


def write_starter(folder: Path, model: str) -> list[Path]:
    problems = random.Random(0).sample(list(product(range(2, 10), repeat=3)), ROWS)
    files = {
        folder / "pipeline.yaml": PIPELINE.format(schema=SCHEMA, model=json.dumps(model)),
        folder / "train.jsonl": "".join(json.dumps(_row(*terms)) + "\n" for terms in problems),
        folder / SCHEMA: json.dumps(pipeline_schema(Registry()), indent=1) + "\n",
    }
    if taken := [path for path in files if path.exists() or path.is_symlink()]:
        raise InputError(f"{taken[0]} is there already. Name an empty folder, as in `pawl init my-project`.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}. Name another folder.") from None
    return list(files)


def _row(first: int, second: int, third: int) -> dict[str, str]:
    partial, total = first + second, first + second + third
    return {
        "prompt": f"What is {first} + {second} + {third}?",
        "response": f"{first}+{second}={partial}, {partial}+{third}={total}.",
        "answer": str(total),
    }
