"""Which files a path means. `datasets` knows the subsets and splits of folders and of the hub."""

import glob
import re
from dataclasses import dataclass, field
from os.path import expanduser, expandvars, isdir, isfile, relpath
from pathlib import Path

from pawl.data.readers import TYPES, type_of
from pawl.errors import InputError, unknown

_HUB_ID = re.compile(r"[\w-][\w.-]*/[\w.-]+")


@dataclass(frozen=True)
class DataFile:
    name: str
    """As messages show it."""
    location: Path | str
    """On this machine, or a URL that holds the hub's revision."""

    def fetch(self) -> Path:
        if isinstance(self.location, Path):
            return self.location
        from datasets import DownloadManager

        try:
            return Path(DownloadManager().download(self.location))
        except Exception as error:  # The hub client's errors share no root.
            raise InputError(f"{self.location} could not be downloaded: {error}") from error


@dataclass(frozen=True)
class Found:
    files: list[DataFile]
    skipped: dict[str, int] = field(default_factory=dict)
    """Files of a folder that their names put in other splits, where the user chose none."""


def find_files(given: str, folder: Path, subset: str | None, split: str | None) -> Found:
    name = expanduser(expandvars(given))
    path = folder / name
    if isdir(path):
        splits = _folder_splits(path, subset)
        chosen = _chosen(splits, split)
        others = {f'files of the split "{key}"': len(each) for key, each in splits.items() if each is not chosen}
        return Found([DataFile(relpath(file, folder), Path(file)) for file in chosen], {} if split else others)
    found = [name] if isfile(path) else sorted(glob.glob(name, root_dir=folder, recursive=True))  # noqa: PTH207
    if files := [DataFile(file, folder / file) for file in found if isfile(folder / file)]:
        if subset or split:
            raise InputError(f"{given} names files, which have no subsets or splits. Use `hold_out`, or `skip`.")
        return Found(files)
    if not _HUB_ID.fullmatch(name) or type_of(name) in TYPES:
        raise InputError(f"{path} does not exist. Paths are relative to the pipeline file.")
    urls = _chosen(_splits(name, subset), split)
    return Found([DataFile(re.sub(r"^hf://datasets/|@\w+(?=/)", "", url), url) for url in urls])


def _folder_splits(folder: Path, subset: str | None) -> dict[str, list[str]]:
    # What `save_to_disk` writes: one data set, or a folder for each split.
    if saved := [*folder.glob("state.json"), *folder.glob("*/state.json")]:
        shards = {state.parent.name: sorted(map(str, state.parent.glob("data-*.arrow"))) for state in saved}
        if all(shards.values()) and not subset:
            return shards
    splits = _splits(str(folder.resolve()), subset)
    _refuse_strays(folder.resolve(), {Path(file) for files in splits.values() for file in files})
    return splits


def _splits(path: str, subset: str | None) -> dict[str, list[str]]:
    from datasets import load_dataset_builder

    try:
        files = load_dataset_builder(path, subset).config.data_files
    except Exception as error:  # The hub client and the builders share no root error.
        if isinstance(error, FileNotFoundError) and not isdir(path):
            raise InputError(
                f'"{path}" is no folder beside the pipeline file, and the hub did not serve it. Check the name and '
                "the connection, and log in with `hf auth login` if it is private."
            ) from None
        reason = " ".join(str(error).split())[:400]
        raise InputError(
            f'"{path}" is no folder of data files, and no data set that the hub serves: {reason}'
        ) from None
    if not files:
        raise InputError(f'The hub cannot be reached for "{path}". Download the data set, and name its folder.')
    return {str(split): list(urls) for split, urls in files.items()}


def _chosen(splits: dict[str, list[str]], split: str | None) -> list[str]:
    split = split or (next(iter(splits)) if len(splits) == 1 else "train")
    if split not in splits:
        raise InputError(f"split: {unknown('split', split, splits)}")
    return splits[split]


def _refuse_strays(folder: Path, used: set[Path]) -> None:
    """Unless a card lists the files, `datasets` goes by names and the commonest type, and passes over the rest."""
    from datasets.data_files import FILES_TO_IGNORE

    card = folder / "README.md"
    if card.exists() and b"configs:" in card.read_bytes():
        return
    types = {*TYPES} - {".txt"} | {type_of(file.name) for file in used}  # Beside other types, text is a licence.
    for name in sorted(glob.glob("**", root_dir=folder, recursive=True)):  # noqa: PTH207
        file = folder / name
        if type_of(name) in types and file.name not in FILES_TO_IGNORE and file not in used:
            raise InputError(
                f"{file} would be left out, by its name or type. Name the files that you want with a pattern, "
                f"such as {folder.name}/*{file.suffix}."
            )
