"""The options that say which model is asked, and where it runs."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationInfo, field_validator

from pawl import Background, Context, ModelRef, Reward, StageError
from pawl_plugins.rewards.judge.local import local_model
from pawl_plugins.rewards.judge.questions import Respondent
from pawl_plugins.servers import KeyEnv, Url, key_obstacles, read_key


class AskingReward(Reward):
    url: Url | None = None
    """The base of an OpenAI-compatible API. Without one, the model runs in the worker."""
    model: str = Field(min_length=1)
    """Any model that Pawl can load or, with `url`, the name under which it is served."""
    max_tokens: PositiveInt = 512
    template_args: dict[str, Any] = Field(default_factory=dict)
    """For the judge's own chat template, such as `enable_thinking`."""
    key_env: KeyEnv | None = None
    """The environment variable that holds the endpoint's key. Without one, no key is sent."""
    request: dict[str, Any] = Field(default_factory=dict)
    """Fields to lay over each request. `null` removes one."""
    timeout: PositiveFloat = 120
    retries: NonNegativeInt = 6
    concurrency: PositiveInt = 8

    def obstacles(self, folder: Path) -> Iterable[str]:
        return key_obstacles(self.key_env, self.url)

    def background(self) -> Background:
        return "wanted" if self.url else "never"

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
        return endpoint(self.url, read_key(self.key_env), body, self.timeout, self.retries, self.concurrency)

    @field_validator("model")
    @classmethod
    def _loaded_unless_served(cls, model: str, info: ValidationInfo) -> str:
        return str(model) if info.data.get("url") else ModelRef(model)

    @field_validator("key_env", "request")
    @classmethod
    def _needs_an_endpoint(cls, value: object, info: ValidationInfo) -> object:
        if value and "url" in info.data and info.data["url"] is None:
            raise ValueError("only an endpoint reads this. Give its `url` too.")
        return value
