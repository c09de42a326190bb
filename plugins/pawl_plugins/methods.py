"""Published methods as the options that they stand for. Each names only what differs from its stage's defaults."""

from typing import Any

Presets = dict[str, dict[str, Any]]

_GRPO = {"uses": "ppo", "average": "response", "clip_high": 0.2}
_FOLLOWING_SIBLING = {"uses": "sibling", "follow": 0.05}
_REFRESHED = {"follow": 1, "every": 20}

_OBJECTIVES: Presets = {
    "grpo": {"loss": _GRPO},
    "dr_grpo": {"advantage": {"uses": "group", "standardize": False}, "loss": _GRPO | {"average": "cap"}},
    "dapo": {"exploration": "refill", "shaping": "overlong"},
    "gspo": {"loss": "gspo"},
    "cispo": {"loss": "cispo"},
    "gppo": {"loss": "gppo"},
}
_PLACES: Presets = {
    "sgpo": {"schedule": "sgpo"},
    "e3": {"schedule": "ranked", "exploration": "steady_entropy"},
    "lens": {"shaping": "confidence", "advantage": {"uses": "group", "all_wrong": 0.25}},
    "hapo": {"exploration": "demonstration"},
    "restrain": {"advantage": "votes", "group_size": 16},
    "rrpo": {"exploration": "reset"},
    "self_reset": {"exploration": {"uses": "reset", "at": "own_error"}},
    "spo": {"advantage": "segments"},
}
_SHORTER: Presets = {
    "grpo_lead": {"shaping": "lead", "advantage": "by_difficulty"},
    "grpo_lambda": {"shaping": "best_groups"},
    "alp": {"shaping": "adaptive_length"},
    "dler": {
        "exploration": {"uses": "refill", "by": "reward"},
        "shaping": "truncated",
        "advantage": "batch",
        "loss": {"uses": "ppo", "kl": 5e-4},
        "group_size": 16,
    },
    "curriculum_grpo": {"shaping": "shrinking_budget"},
    "drpo": {"loss": "drpo"},
}
_STALE: Presets = {
    "mu_grpo": {"phases": 4, "loss": "veto"},
    "sat": {"max_staleness": 1, "loss": "sat"},
    "ppo_ewma": {"max_staleness": 3, "loss": "ewma"},
}
_KEEPING: Presets = {
    "elastic_reset": {"anchor": "elastic_reset", "loss": {"uses": "ppo", "kl": 0.02}},
    "dph": {"schedule": "unmastered", "anchor": "mastered"},
    "recap": {"anchor": "replay"},
}
_SELF_TAUGHT: Presets = {
    "srpo": {
        "teacher": _FOLLOWING_SIBLING,
        "loss": {"uses": "routed", "distill": {"uses": "divergence", "by_entropy": True}},
        "lr": 5e-6,
    },
    "rlsd": {"teacher": {"uses": "solution", "column": "answer"} | _REFRESHED, "advantage": "teacher_ratio"},
    "rlrt": {
        "teacher": {"uses": "sibling", "own": True, "feedback": None} | _REFRESHED,
        "advantage": {
            "uses": "teacher_ratio",
            "favours": "student",
            "correct_only": True,
            "clip": 0.5,
            "fade_steps": 30,
        },
    },
    "h2sd": {
        "teacher": "hindsight",
        "advantage": {"uses": "teacher_ratio", "correct_only": True, "fade_steps": None},
        "loss": {"uses": "routed", "distill": {"uses": "divergence", "mix": 1, "top": None, "ratio_cap": None}},
    },
    "cscr": {"teacher": {"uses": "verdicts", "follow": 1}, "advantage": "sensitivity"},
    "drift": {"teacher": _FOLLOWING_SIBLING | {"remember": 4}, "loss": "routed_by_difficulty", "lr": 5e-6},
}
# A method means the same whether or not an earlier stage has left a profile.
RLVR: Presets = {
    name: {"schedule": "uniform"} | preset
    for name, preset in (_OBJECTIVES | _PLACES | _SHORTER | _STALE | _KEEPING | _SELF_TAUGHT).items()
}

_EVERY_ROLLOUT = {"correct_only": False}
_AS_SAMPLED = _EVERY_ROLLOUT | {"temperature": 1, "top_p": 1, "top_k": None}
_REVERSE_KL = {"uses": "divergence", "mix": 1, "clip": None}
DISTILL: Presets = {
    "opsd": _EVERY_ROLLOUT,
    "sdpo": _AS_SAMPLED
    | {
        "teacher": _FOLLOWING_SIBLING,
        "loss": {"uses": "divergence", "mix": 0.5, "clip": None, "top": 100, "ratio_cap": 2},
        "group_size": 8,
        "lr": 1e-5,
        "max_grad_norm": 1,
    },
    "beta_opsd": _EVERY_ROLLOUT | {"loss": "blended"},
    "atesd": _EVERY_ROLLOUT | {"teacher": "exposure"},
    "esr": _AS_SAMPLED | {"exploration": "early_stop", "loss": _REVERSE_KL},
    "short_opd": _AS_SAMPLED
    | {"exploration": "horizon", "teacher": {"uses": "plain", "model": "base"}, "loss": _REVERSE_KL},
}

PREFER: Presets = {
    "dpo": {"loss": "dpo"},
    "rpo": {"loss": {"uses": "dpo", "nll": 0.2}},
    "simpo": {"loss": "simpo"},
    "alpha_po": {"loss": {"uses": "simpo", "alpha": 0.25}},
}
SELF_TRAIN: Presets = {
    "rejection": {},
    "b_star": {"temperature": [round(0.5 + 0.05 * step, 2) for step in range(15)], "samples": 32},
}
MERGE: Presets = {
    "linear": {},
    "selective": {"keep": 0.25, "weight": 0.7},
    "imm": {"drop": 0.2, "weight": 0.5},
}
