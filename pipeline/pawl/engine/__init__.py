"""The torch side of Pawl. Import it inside `run` or `measure`, so that checking a pipeline stays quick."""

from pawl.engine.attention import Layout, TreeLayout
from pawl.engine.flash import Spans, can_flash, flash_attention
from pawl.engine.gradients import accumulate
from pawl.engine.learner import Learner
from pawl.engine.loop import Step
from pawl.engine.packing import PrefixTree
from pawl.engine.policy import Policy
from pawl.engine.prediction import Prediction
from pawl.engine.probe import KeyValueShape
from pawl.engine.scoring import Scoring, bias_from
from pawl.engine.sharding import local
from pawl.engine.tokens import Objective, Tokens
from pawl.engine.tying import is_tied
from pawl.engine.weights import Weights
from pawl.worker.hardware import key_value_budget

__all__ = [
    "KeyValueShape",
    "Layout",
    "Learner",
    "Objective",
    "Policy",
    "Prediction",
    "PrefixTree",
    "Scoring",
    "Spans",
    "Step",
    "Tokens",
    "TreeLayout",
    "Weights",
    "accumulate",
    "bias_from",
    "can_flash",
    "flash_attention",
    "is_tied",
    "key_value_budget",
    "local",
]
