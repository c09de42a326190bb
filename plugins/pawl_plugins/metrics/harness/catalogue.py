"""What the harness's task files say, read without running any of their code."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from functools import cache
from glob import glob
from os.path import expanduser
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

Config = Mapping[str, Any]


class Catalogue:
    """The files behind one task, group or tag. Paths are relative to `folder`, where workers run."""

    def __init__(self, name: str, folder: Path, task_folder: Path | None) -> None:
        from lm_eval.tasks import TaskManager

        self._name = name
        self._folder = folder
        self._manager = TaskManager(include_path=task_folder and folder / task_folder, include_defaults=False)
        self._index = self._manager.task_index
        self._own = list(self._index.values())
        self._unknown: list[str] = []
        self._configs = list(self._walk(name))

    def load(self) -> Any:
        return self._manager.load([self._name])

    def faults(self) -> Iterator[str]:
        for name in self._unknown:
            closest = ", ".join(get_close_matches(name, self._index, cutoff=0))
            yield f'no task "{name}" is in the harness, or in a valid .yaml file of `task_folder`. Closest: {closest}.'
        if any(config.get("unsafe_code") for config in self._configs):
            yield f'"{self._name}" runs code that the model wrote, outside any sandbox. Choose another task.'
        if any(map(_asks_for_remote_code, self._configs)):
            yield remote_code(self._name)
        for pattern in self._data_patterns():
            if not self._matches(pattern):
                yield f'"{self._name}" reads {pattern}, which does not exist. Paths are relative to the pipeline file.'

    def outside_files(self) -> list[Path]:
        """The local data that the tasks read, and the files that the user's own include."""
        sets = [self._folder / path for config in self._configs if (path := config.get("dataset_path"))]
        data = [path for pattern in self._data_patterns() for path in self._matches(pattern)]
        included = [path for entry in self._own if entry.yaml_path for path in _included(entry.yaml_path)]
        return sorted({path.resolve() for path in (*sets, *data, *included) if path.exists()})

    def _walk(self, member: str | Config) -> Iterator[Config]:
        """The configuration of a member of a group, and of all beneath it."""
        changes = {"task": member} if isinstance(member, str) else member
        name = changes.get("group") or changes["task"]
        if name not in self._index:
            self._index.update(_built_in() | self._index)
        entry = self._index.get(name)
        if entry is None and isinstance(member, str):
            self._unknown.append(name)
        own = (entry and entry.cfg) or {}
        yield {**own, **changes}
        for source in (own, changes):
            for child in source["task"] if isinstance(source.get("task"), list) else ():
                yield from self._walk(child)
        if entry and entry.cfg is None:  # A tag.
            for child in sorted(entry.tags):
                yield from self._walk(child)

    def _data_patterns(self) -> Iterator[str]:
        for config in self._configs:
            source, options = config.get("dataset_path") or "", config.get("dataset_kwargs") or {}
            # Beside a hub id or a folder, `data_files` names files within it.
            if source in ("", "json", "csv", "parquet", "arrow", "text") and "custom_dataset" not in config:
                within = options.get("data_dir") or ""
                patterns = list(_strings(options.get("data_files") or ("**" if within else [])))
                yield from (str(Path(within, pattern)) for pattern in patterns if "://" not in pattern)

    def _matches(self, pattern: str) -> list[Path]:
        found = glob(expanduser(pattern), root_dir=self._folder, recursive=True)  # noqa: PTH207  # It may be absolute.
        return [self._folder / path for path in found]


def remote_code(name: str) -> str:
    return f'"{name}" fetches code from the hub and runs it. Choose another task, or copy it to `task_folder` without.'


@cache
def _built_in() -> dict[str, Any]:
    """Reading the harness's own files takes seconds, so it waits until a name is not among the user's."""
    from lm_eval.tasks import TaskManager

    return dict(TaskManager().task_index)


def _asks_for_remote_code(config: Config) -> bool:
    trusting = (config.get("dataset_kwargs") or {}).get("trust_remote_code")
    return bool(trusting or any(metric.get("hf_evaluate") for metric in config.get("metric_list") or ()))


def _included(file: Path) -> Iterator[Path]:
    for name in _strings(YAML(typ="base").load(file).get("include", [])):
        yield file.parent / name
        yield from _included(file.parent / name)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    else:
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(each)
