"""The options that every stage with an optimiser shares."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pawl.components.kinds import Metric, Stage
from pawl.components.options import DataRef, Options

ADAPTER = "adapter"
"""The artifact that holds the factors of the adapter which a stage merged."""


class Lora(Options):
    rank: PositiveInt = 16
    alpha: PositiveFloat = 32
    targets: tuple[str, ...] | None = None
    """Names of the layers to adapt. By default, every linear layer but the head."""


class TrainingStage(Stage):
    data: DataRef
    lr: PositiveFloat
    steps: PositiveInt | None = None
    """By default, one pass over the data."""
    batch_size: PositiveInt = 16
    """Rows, or prompts, per step."""
    lr_schedule: Literal["constant", "linear", "cosine"] = "constant"
    warmup: float = Field(0, ge=0, le=1)
    """The share of the steps over which the rate rises to `lr`."""
    weight_decay: NonNegativeFloat = 0
    max_grad_norm: PositiveFloat = 1
    rewinds: NonNegativeInt = 3
    """How often training that diverges may go back and halve its rate. With 0, only non-finite numbers stop it."""
    eval_every: PositiveInt | None = None
    """Steps between measurements of `eval_metric`. The stage hands on the weights that scored best."""
    eval_metric: Metric | None = None
    patience: PositiveInt | None = None
    """Stop after so many measurements in a row without a new best."""
    lora: Lora | None = None
    """Train an adapter and merge it at the end, in place of training every weight."""
    micro_batch_tokens: PositiveInt | None = None
    """Tokens per forward pass. It leaves the gradient as it is. By default, on a GPU, what free memory holds."""
    compile: bool | None = None
    """Use `torch.compile`. By default, if the stage is long enough to repay its start."""

    @model_validator(mode="after")
    def _can_select(self) -> Self:
        if (self.eval_every or self.eval_metric or self.patience) and not (self.eval_every and self.eval_metric):
            raise ValueError("to keep the best step, set both `eval_every` and `eval_metric`.")
        return self
