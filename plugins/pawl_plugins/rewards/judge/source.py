"""The options that say which model is asked, and where it runs."""

import os
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationInfo, field_validator

from pawl import Context, ModelRef, Reward, StageError
from pawl_plugins.rewards.judge.local import local_model
from pawl_plugins.rewards.judge.questions import Respondent


class AskingReward(Reward):
    url: str | None = None
    """The base of an OpenAI-compatible API. Without one, the model runs in the worker."""
    model: str = Field(min_length=1)
    """Any model that Pawl can load or, with `url`, the name under which it is served."""
    max_tokens: PositiveInt = 512
    template_args: dict[str, Any] = Field(default_factory=dict)
    """For the judge's own chat template, such as `enable_thinking`."""
    key_env: str | None = None
    """The environment variable that holds the endpoint's key. Without one, no key is sent."""
    request: dict[str, Any] = Field(default_factory=dict)
    """Fields to lay over each request. `null` removes one."""
    timeout: PositiveFloat = 120
    retries: NonNegativeInt = 6
    concurrency: PositiveInt = 8

    def obstacles(self, folder: Path) -> Iterable[str]:
        if self.key_env and not re.fullmatch(r"[!-~]+", self._key()):
            yield f"the environment variable {self.key_env} holds no key. Set it to the key for {self.url}."

    def _respondent(self, ctx: Context | None) -> AbstractContextManager[Respondent]:
        if self.url is None:
            if ctx is None:
                raise StageError("A local judge loads its model through a context. Use `pawl.grading(reward, ctx)`.")
            return local_model(ctx, self.model, self.max_tokens, self.template_args)

        from pawl_plugins.rewards.judge.endpoint import endpoint

        for obstacle in self.obstacles(Path()):
            raise StageError(f"The judge cannot be asked: {obstacle}")
        usual = {"model": self.model, "temperature": 0, "max_tokens": self.max_tokens}
        fields = usual | {"chat_template_kwargs": self.template_args or None} | self.request
        body = {field: value for field, value in fields.items() if value is not None}
        return endpoint(self.url, self._key(), body, self.timeout, self.retries, self.concurrency)

    def _key(self) -> str:
        return os.environ.get(self.key_env, "").strip() if self.key_env else ""

    @field_validator("url")
    @classmethod
    def _holds_no_secret(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d+)?(?:/[^\s@?#]*)?", url):
            raise ValueError(
                "give the base of the API, such as http://localhost:8000/v1, with no password and no query, "
                "since options are stored. `key_env` names the environment variable that holds a key."
            )
        return url

    @field_validator("model")
    @classmethod
    def _loaded_unless_served(cls, model: str, info: ValidationInfo) -> str:
        return str(model) if info.data.get("url") else ModelRef(model)

    @field_validator("key_env")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z\d_]*", name):
            raise ValueError("give the name of an environment variable, in capitals, and not the key itself.")
        return name

    @field_validator("key_env", "request")
    @classmethod
    def _needs_an_endpoint(cls, value: object, info: ValidationInfo) -> object:
        if value and "url" in info.data and info.data["url"] is None:
            raise ValueError("only an endpoint reads this. Give its `url` too.")
        return value
