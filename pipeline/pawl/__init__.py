"""What a plugin imports. Nothing here loads torch: that is `pawl.engine`."""

from pawl import ranks
from pawl.components.hooks import hookimpl
from pawl.components.kinds import Advantage, Loss, Metric, Reward, Sampler, Schedule, Stage
from pawl.components.options import DataRef, ModelRef, Name, Options, find
from pawl.components.training import Lora, TrainingStage
from pawl.data.chat import Chat
from pawl.data.rows import SOURCE, TYPED_ANSWER, Message, Row, conversation, prompt_messages
from pawl.data.views import View, batches
from pawl.errors import DiskFullError, DivergenceError, InputError, PawlError, StageError
from pawl.gates.scores import Scores
from pawl.grades import Background, Grade, Grading, Reply, Tally, grade_in_parts, grading, without_quoting
from pawl.processes import child, exit_with_parent
from pawl.results import RunResult, StageResult
from pawl.rollouts import describe
from pawl.samples import Budget, Completion, Generator, Group, Prompt, Rollout, Sample, Sampling, Stateful
from pawl.worker.context import Context
from pawl.worker.stage_context import StageContext

__all__ = [
    "SOURCE",
    "TYPED_ANSWER",
    "Advantage",
    "Background",
    "Budget",
    "Chat",
    "Completion",
    "Context",
    "DataRef",
    "DiskFullError",
    "DivergenceError",
    "Generator",
    "Grade",
    "Grading",
    "Group",
    "InputError",
    "Lora",
    "Loss",
    "Message",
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
    "Stateful",
    "Tally",
    "TrainingStage",
    "View",
    "batches",
    "child",
    "conversation",
    "describe",
    "exit_with_parent",
    "find",
    "grade_in_parts",
    "grading",
    "hookimpl",
    "prompt_messages",
    "ranks",
    "without_quoting",
]
