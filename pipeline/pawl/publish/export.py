"""Copies a checkpoint out as a Hugging Face folder with a model card."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from pydantic import BaseModel

from pawl.errors import InputError
from pawl.lineage.history import History
from pawl.publish.card import model_card
from pawl.run.earlier import require_accepted
from pawl.store.digests import files_in

Precision = Literal["fp32", "bf16", "fp16"]
DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


class Export(BaseModel):
    path: Path
    digest: str
    """Of the checkpoint that it was made from."""
    precision: Precision
    bytes: int


def export(history: History, target: str, folder: Path, precision: Precision) -> Export:
    """The folder appears whole or not at all."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Name a new folder.")
    lineage = history.lineage(target)
    require_accepted(lineage)
    history.versions.models.fetch(lineage.digest)
    chat = (history.document(lineage.runs[-1].run_id, "pipeline.json") or {}).get("chat") or {}
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".pawl-export-", dir=folder.parent) as scratch:
        (draft := Path(scratch, "model")).mkdir()
        _copy(history.workspace.checkpoints.path(lineage.digest), draft, precision)
        history.workspace.checkpoints.require(lineage.digest)
        (draft / "README.md").write_text(model_card(lineage, precision, chat), encoding="utf-8")
        draft.replace(folder)
    size = sum(file.stat().st_size for file in files_in(folder))
    return Export(path=folder, digest=lineage.digest, precision=precision, bytes=size)


def _copy(checkpoint: Path, folder: Path, precision: Precision) -> None:
    weight_bytes = 0
    for file in files_in(checkpoint):
        if file.suffix == ".safetensors" and precision != "fp32":
            weight_bytes += _cast(file, folder / file.name, precision)
        else:
            shutil.copyfile(file, folder / file.name)
    if precision == "fp32":
        return
    config = json.loads((folder / "config.json").read_bytes())
    (folder / "config.json").write_text(json.dumps(config | {"dtype": DTYPES[precision]}, indent=2), encoding="utf-8")
    for path in folder.glob("*.safetensors.index.json"):
        index = json.loads(path.read_bytes())
        index["metadata"]["total_size"] = weight_bytes
        path.write_text(json.dumps(index, indent=2), encoding="utf-8")


def _cast(source: Path, target: Path, precision: Precision) -> int:
    import torch
    from safetensors.torch import load_file, save_file

    dtype = getattr(torch, DTYPES[precision])
    weights = {name: each.to(dtype) if each.is_floating_point() else each for name, each in load_file(source).items()}
    for name, weight in weights.items():
        if not weight.isfinite().all():
            raise InputError(f"{name} has values that are too large for {precision}. Use bf16 or fp32.")
    save_file(weights, target, {"format": "pt"})
    shutil.copymode(target.with_name("config.json"), target)  # safetensors writes for its owner alone.
    return sum(weight.nbytes for weight in weights.values())
