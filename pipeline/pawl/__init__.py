"""What a plugin imports. Nothing here loads torch: that is `pawl.engine`."""

from pawl import ranks
from pawl.components.hooks import hookimpl
from pawl.components.kinds import Metric, Reward, Sampler, Stage
from pawl.components.options import DataRef, ModelRef, Name, Options, Several, find
from pawl.components.parts import (
    Advantage,
    Anchor,
    Exploration,
    GroupLoss,
    Loss,
    Part,
    Read,
    Schedule,
    Shaping,
    Teacher,
    Term,
)
from pawl.components.training import ADAPTER, Lora, TrainingStage
from pawl.data.chat import Chat
from pawl.data.rows import SOURCE, TYPED_ANSWER, Message, Row, conversation, prompt_messages
from pawl.data.views import View, batches, chunks
from pawl.errors import DiskFullError, DivergenceError, InputError, PawlError, StageError
from pawl.gates.scores import Scores
from pawl.grades import Background, Grade, Grading, Reply, Tally, grade_in_parts, grading, without_quoting
from pawl.on_policy.stage import OnPolicyStage
from pawl.on_policy.training import Training
from pawl.processes import child, exit_with_parent
from pawl.results import RunResult, StageResult
from pawl.rollouts import describe
from pawl.samples import (
    Budget,
    Completion,
    Draw,
    Generator,
    Group,
    PerToken,
    Prompt,
    Rollout,
    Sample,
    Sampling,
    Stateful,
)
from pawl.worker.context import Context
from pawl.worker.stage_context import StageContext

__all__ = [
    "ADAPTER",
    "SOURCE",
    "TYPED_ANSWER",
    "Advantage",
    "Anchor",
    "Background",
    "Budget",
    "Chat",
    "Completion",
    "Context",
    "DataRef",
    "DiskFullError",
    "DivergenceError",
    "Draw",
    "Exploration",
    "Generator",
    "Grade",
    "Grading",
    "Group",
    "GroupLoss",
    "InputError",
    "Lora",
    "Loss",
    "Message",
    "Metric",
    "ModelRef",
    "Name",
    "OnPolicyStage",
    "Options",
    "Part",
    "PawlError",
    "PerToken",
    "Prompt",
    "Read",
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
    "Several",
    "Shaping",
    "Stage",
    "StageContext",
    "StageError",
    "StageResult",
    "Stateful",
    "Tally",
    "Teacher",
    "Term",
    "Training",
    "TrainingStage",
    "View",
    "batches",
    "child",
    "chunks",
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
