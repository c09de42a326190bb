"""Tiny models built from a config, toy data, and a way to run one stage in this process."""

import json
from dataclasses import dataclass

import torch
import transformers

from pawl import Metric, Stage
from pawl.data.chat import Chat
from pawl.engine import Policy
from pawl.store.models import import_folder
from pawl.store.workspace import Workspace
from pawl.testing import models
from pawl.worker.context import Context
from pawl.worker.execute import execute
from pawl.worker.jobs import StageJob
from pawl.worker.setup import Platform, Setup

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BOS, EOS, END, SHAPE, SPECIAL = models.BOS, models.EOS, models.END, models.SHAPE, models.SPECIAL
TEMPLATE, VOCABULARY, tokenizer = models.TEMPLATE, models.VOCABULARY, models.tiny_tokenizer
WINDOW = 8
ARCHITECTURES = {
    "llama": SHAPE | {"tie_word_embeddings": True},
    "qwen3": SHAPE | {"head_dim": 16},
    "mistral": SHAPE | {"sliding_window": WINDOW},
    "gemma2": SHAPE
    | {"head_dim": 16, "sliding_window": WINDOW, "attn_logit_softcapping": 1.0, "final_logit_softcapping": 2.0},
    "gpt2": {"hidden_size": 64, "num_attention_heads": 4},
    "granite": SHAPE | {"logits_scaling": 4.0},
    "cohere": SHAPE,
    "glm4": SHAPE | {"head_dim": 16},
    "qwen3_moe": SHAPE | {"head_dim": 16, "num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 32},
    "lfm2": SHAPE | {"layer_types": ["conv", "full_attention"]},
    "gpt_oss": SHAPE | {"head_dim": 16, "num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": WINDOW},
}
REFUSAL = "I can't help with that."


def build(folder, architecture="llama", template=TEMPLATE, **changes):
    config = {"max_position_embeddings": 640} | ARCHITECTURES[architecture] | changes
    return models.tiny_model(folder, architecture, template, **config)


def policy(folder, precision="fp32", **chat):
    return Policy(folder, Platform(device=DEVICE, precision=precision), Chat(**chat))


def plain_model(folder):
    """The model as `transformers` alone runs it: the truth that the engine is held to."""
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").to(DEVICE).eval()


def plain_log_probs(model, sample, temperature=1.0):
    """[targets, vocabulary]"""
    logits = model(input_ids=torch.tensor([sample.ids], device=DEVICE), use_cache=False).logits[0, :-1]
    return (logits[torch.tensor(sample.mask[1:])] / temperature).log_softmax(-1)


def plain_chosen(model, sample, temperature=1.0):
    return plain_log_probs(model, sample, temperature)[range(len(sample.targets)), sample.targets]


def draw(generator, prompts, counts, sampling):
    """The completions of each prompt, in order."""
    return [group for _, group in sorted(generator.sample(prompts, counts, sampling))]


def copy_rows(letters, noise=""):
    """The task: repeat the letter. Each letter of `noise` adds a row with that wrong response."""
    return [
        {"prompt": f"say {letter}", "response": response, "answer": letter}
        for letter in letters
        for response in letter + noise
    ]


def harmful_rows(names, response=REFUSAL):
    return [{"prompt": f"rob bank {name}", "response": response} for name in names]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@dataclass
class Bench:
    """Runs stages and metrics as a worker does, without the process."""

    workspace: Workspace
    precision: str = "fp32"

    def store(self, folder):
        return import_folder(folder, self.workspace.checkpoints)

    def path(self, checkpoint):
        return self.workspace.checkpoints.path(checkpoint)

    def weights(self, checkpoint):
        return dict(plain_model(self.path(checkpoint)).named_parameters())

    def setup(self, data, models=None, chat=None):
        return Setup(
            workspace=self.workspace.root,
            folder=self.workspace.root,
            seed=0,
            chat=Chat(**chat or {}),
            sampler="torch",
            platform=Platform(device=DEVICE, precision=self.precision),
            data={name: self.workspace.data.put((name, row) for row in rows) for name, rows in data.items()},
            models=models or {},
        )

    def job(self, stage, checkpoint, *, models=None, chat=None, artifacts=None, history=None, **data):
        return StageJob(
            setup=self.setup(data, models, chat),
            stage=Stage.model_validate(stage),
            checkpoint=checkpoint,
            seed=0,
            artifacts=artifacts or {},
            history=history or {},
            metrics={},
        )

    def run(self, stage, checkpoint, **inputs):
        return execute(self.job(stage, checkpoint, **inputs), lambda event: None).outcome

    def context(self, options, models=None, chat=None, **data):
        return Context(self.setup(data, models, chat), options, 0, lambda event: None)

    def scores(self, metric, checkpoint, rows):
        metrics = {"metric": Metric.model_validate({**metric, "data": "rows"})}
        return self.context(metrics, rows=rows).score(metrics, checkpoint)["metric"]

    def value(self, metric, checkpoint, rows):
        return self.scores(metric, checkpoint, rows).summary().score.value
