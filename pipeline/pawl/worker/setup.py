"""What is fixed for a whole run, and the cache keys that follow from it."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Literal
from uuid import uuid4

from pydantic import BaseModel, Field

from pawl.components.base import Component
from pawl.components.kinds import Metric, Sampler
from pawl.components.options import DataRef, ModelRef, find
from pawl.data.chat import Chat
from pawl.store.digests import code_digests, digest, file_digest, files_in, tree_digest
from pawl.store.rows import DataSet

Precision = Literal["auto", "fp32", "bf16"]


class Platform(BaseModel, frozen=True):
    device: Literal["cpu", "cuda"]
    precision: Literal["fp32", "bf16"]
    versions: dict[str, str] = {}


class Setup(BaseModel, frozen=True):
    workspace: Path
    folder: Path
    """Of the pipeline file. Workers run in it."""
    seed: int
    chat: Chat
    sampler: Sampler
    platform: Platform
    packages: dict[str, str] = {}
    """The versions that workers have of what components declare."""
    data: dict[str, DataSet]
    models: dict[str, str]
    """The digest of each model that can be named so far."""
    private: frozenset[str] = frozenset()
    """The digests of data whose prompts may be harmful. Any metric's answers to them stay in the workspace."""
    run: str = Field(default_factory=lambda: uuid4().hex)

    def key(self, options: object, checkpoint: str, **others: object) -> str:
        """A digest of all that shapes the result of running `options` on `checkpoint`."""
        read = [options, self.sampler]
        return digest(
            {
                "options": options_digest(read, self.folder, self.packages),
                "data": {name: self.data[name].digest for data in find(read, DataRef) for name in data.names},
                "private": self.is_private(read),
                "models": {name: self.models[name] for name in find(read, ModelRef)},
                "checkpoint": checkpoint,
                "chat": self.chat,
                "platform": self.platform,
                "others": others,
            }
        )

    def score_key(self, metric: Metric, checkpoint: str) -> str:
        return self.key(metric, checkpoint, seed=self.seed)

    def is_private(self, options: object) -> bool:
        return any(self.data[name].digest in self.private for data in find(options, DataRef) for name in data.names)

    def with_models(self, models: Mapping[str, str]) -> "Setup":
        return self.model_copy(update={"models": {**self.models, **models}})


def options_digest(options: object, folder: Path, versions: Mapping[str, str] = {}) -> str:
    """Of a tree of options, with the code, the packages and the files behind it."""
    components = find(options, Component)
    return digest(
        {
            "options": options,
            "code": [code_digests(type(component)) for component in components],
            "packages": [
                versions.get(name) or version(name) for component in components for name in component.packages
            ],
            "files": files_digests(options, folder),
        }
    )


def files_digests(options: object, folder: Path) -> list[str]:
    files = [*find(options, Path), *(path for each in find(options, Component) for path in each.files(folder))]
    return [_content(folder / path) for path in files]


def _content(path: Path) -> str:
    return file_digest(path) if path.is_file() else tree_digest(path, files_in(path))
