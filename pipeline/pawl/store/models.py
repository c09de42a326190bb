"""Brings a model from a folder or the hub into the checkpoint store."""

from pathlib import Path

from pawl.errors import InputError
from pawl.store.folders import FolderStore

MODEL_FILES = ("model*.safetensors", "*.json", "*.jinja", "*.model", "*.tiktoken", "merges.txt", "vocab.txt")


def import_folder(folder: Path, checkpoints: FolderStore) -> str:
    files = {file for pattern in MODEL_FILES for file in check_folder(folder).glob(pattern)}
    return checkpoints.copy_in(folder, sorted(files))


def check_folder(folder: Path) -> Path:
    for needed in ("config.json", "model*.safetensors", "tokenizer*"):
        if not any(folder.glob(needed)):
            raise InputError(
                f"{folder} has no {needed}. Pawl reads what `save_pretrained` writes for a whole model "
                "(safetensors, adapters merged) and for its tokenizer."
            )
    return folder


def download(hub_id: str, weights: bool = True) -> Path:
    """The snapshot of the hub's current revision, whose commit is the folder's name."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(hub_id, allow_patterns=list(MODEL_FILES if weights else MODEL_FILES[1:])))
    except Exception as error:  # The hub client's errors share no root.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(
            f'"{hub_id}" is no folder beside the pipeline file, and the hub did not serve it: {reason}'
        ) from error
