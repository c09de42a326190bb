"""What a plugin imports. Nothing here loads torch: that is `pawl.engine`."""

from pawl.components.hooks import hookimpl
from pawl.components.kinds import Advantage, Loss, Metric, Reward, Sampler, Schedule, Stage
from pawl.components.options import DataRef, ModelRef, Name, Options, find
from pawl.components.training import Lora, TrainingStage
from pawl.data.chat import Chat
from pawl.data.rows import Row, batches, conversation, prompt_messages
from pawl.errors import InputError, PawlError, StageError
from pawl.gates.scores import Scores
from pawl.grades import Grade, Grading, Reply, Tally, grading
from pawl.results import RunResult, StageResult
from pawl.rollouts import describe
from pawl.samples import Budget, Completion, Generator, Group, Prompt, Rollout, Sample, Sampling
from pawl.worker.context import Context, StageContext

__all__ = [
    "Advantage",
    "Budget",
    "Chat",
    "Completion",
    "Context",
    "DataRef",
    "Generator",
    "Grade",
    "Grading",
    "Group",
    "InputError",
    "Lora",
    "Loss",
    "Metric",
    "ModelRef",
    "Name",
    "Options",
    "PawlError",
    "Prompt",
    "Reply",
    "Reward",
    "Rollout",
    "Row",
    "RunResult",
    "Sample",
    "Sampler",
    "Sampling",
    "Schedule",
    "Scores",
    "Stage",
    "StageContext",
    "StageError",
    "StageResult",
    "Tally",
    "TrainingStage",
    "batches",
    "conversation",
    "describe",
    "find",
    "grading",
    "hookimpl",
    "prompt_messages",
]
