"""TRL's trainers and `transformers.Trainer`, with fp32 master weights as Pawl has."""

import time
from functools import partial
from typing import Any

import torch
import transformers
import trl
from benchmarks.peers.trial import LR, Step, Trial
from benchmarks.peers.workloads import LORA
from datasets import Dataset
from torch._dynamo.utils import calculate_time_spent

from pawl_plugins.stages.distill import Distill


class Clock(transformers.TrainerCallback):
    """After the first step, compiling is left out: a peer meets new kinds of mask, and a long run would not notice."""

    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._started = self._now()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self.seconds.append(self._now() - self._started)

    def _now(self) -> float:
        return time.perf_counter() - (calculate_time_spent()["total_wall_time"] if self.seconds else 0)


def plain_sft(trial: Trial) -> list[Step]:
    return _sft(trial, transformers.Trainer, transformers.TrainingArguments)


def sft(trial: Trial) -> list[Step]:
    return _sft(trial, trl.SFTTrainer, trl.SFTConfig, max_length=None)


def dpo(trial: Trial) -> list[Step]:
    def lengths(pair: dict[str, Any]) -> list[int]:
        return [len(trial.response_ids({"response": pair[side][0]["content"]})) for side in ("chosen", "rejected")]

    steps = [sorted(map(trial.pair, batch), key=lambda pair: max(lengths(pair))) for batch in trial.batches]
    arguments = trl.DPOConfig(**_arguments(trial), max_length=None, train_sampling_strategy="sequential")
    rows = Dataset.from_list([pair for step in steps for pair in step])
    trainer = trl.DPOTrainer(_model(trial), _model(trial), args=arguments, train_dataset=rows, **_tokenizer(trial))
    tokens = [sum(sum(lengths(pair)) for pair in step) for step in steps]
    return [Step(seconds=seconds, tokens=count) for seconds, count in zip(_train(trainer), tokens, strict=True)]


def grpo(trial: Trial) -> list[Step]:
    reward = trial.reward

    def grade(completions: list[Any], answer: list[str], **_: Any) -> list[float | None]:
        return reward.score([{"answer": gold} for gold in answer], [each[0]["content"] for each in completions])

    _match_vllm_precision(trial)
    arguments = trl.GRPOConfig(**_arguments(trial), **_sampling(trial), epsilon_high=0.28)
    return _on_policy(trial, trl.GRPOTrainer(_model(trial), grade, arguments, _prompts(trial), **_tokenizer(trial)))


def sdft(trial: Trial) -> list[Step]:
    from trl.experimental.sdft import SDFTConfig, SDFTTrainer

    _match_vllm_precision(trial)
    ours = Distill(data="rows", correct_only=False)
    arguments = SDFTConfig(
        **_arguments(trial),
        **_sampling(trial),
        **{name: getattr(ours, name) for name in ("temperature", "top_p", "top_k")},
        teacher_prompt_template=ours.teacher.prompt.replace("$prompt", "{prompt}").replace(
            "$solution", "{privileged_context}"
        ),
        max_prompt_length=None,
        distillation_alpha=0.0,
        distillation_is_clip=None,
    )
    trainer = SDFTTrainer(_model(trial), arguments, _prompts(trial), **_tokenizer(trial))
    _compile(trial, trainer.teacher_model)
    return _on_policy(trial, trainer)


def _match_vllm_precision(trial: Trial) -> None:
    """TRL has no option for it, and vLLM's own choice is bf16 even on a CPU that must emulate that."""
    if trial.settings["arguments"].get("use_vllm") and trial.platform.precision == "fp32":
        from trl.generation import vllm_generation

        vllm_generation.LLM = partial(vllm_generation.LLM, dtype="float32")


def _sft(trial: Trial, trainer_class: Any, arguments_class: Any, **more: Any) -> list[Step]:
    # Sorted within each step, so that a padded micro-batch holds rows of like length.
    steps = [
        sorted(((trial.prompt_ids(row), trial.response_ids(row)) for row in batch), key=lambda p: sum(map(len, p)))
        for batch in trial.batches
    ]
    rows = [{"input_ids": p + r, "labels": [-100] * len(p) + r} for step in steps for p, r in step]
    arguments = arguments_class(**_arguments(trial), **more, train_sampling_strategy="sequential")
    collator = transformers.DataCollatorForSeq2Seq(trial.tokenizer) if trainer_class is transformers.Trainer else None
    trainer = trainer_class(_model(trial), arguments, collator, Dataset.from_list(rows), **_tokenizer(trial))
    tokens = [sum(len(response) for _, response in step) for step in steps]
    return [Step(seconds=seconds, tokens=count) for seconds, count in zip(_train(trainer), tokens, strict=True)]


def _on_policy(trial: Trial, trainer: Any) -> list[Step]:
    timed, rollouts = _train(trainer), trial.workload.batch_size * trial.workload.group_size
    lengths = [length for entry in trainer.state.log_history if (length := entry.get("completions/mean_length"))]
    return [Step(seconds=seconds, tokens=length * rollouts) for seconds, length in zip(timed, lengths, strict=True)]


def _train(trainer: Any) -> list[float]:
    trainer.add_callback(clock := Clock())
    trainer.train()
    return clock.seconds


def _model(trial: Trial) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(trial.model, dtype=torch.float32)
    _compile(trial, model)
    if not trial.workload.lora:
        return model
    import peft

    return peft.get_peft_model(
        model, peft.LoraConfig("CAUSAL_LM", r=LORA["rank"], lora_alpha=LORA["alpha"], target_modules="all-linear")
    )


def _compile(trial: Trial, model: Any) -> None:
    if trial.settings.get("compiled"):
        for block in model.model.layers:
            block.compile(dynamic=True)


def _tokenizer(trial: Trial) -> dict[str, Any]:
    trial.tokenizer.pad_token = trial.tokenizer.pad_token or trial.tokenizer.eos_token
    return {"processing_class": trial.tokenizer}


def _prompts(trial: Trial) -> Dataset:
    return Dataset.from_list(
        [
            {
                "prompt": [{"role": "user", "content": row["prompt"]}],
                "answer": row["answer"],
                "privileged_context": row["response"],
            }
            for batch in trial.batches
            for row in batch
        ]
    )


def _arguments(trial: Trial) -> dict[str, Any]:
    work = trial.workload
    rows = work.batch_size * (1 if work.kind in ("sft", "prefer") else work.group_size)
    micro_batch = min(rows, trial.settings.get("rows") or trial.settings["tokens"] // sum(work.lengths))
    return {
        "output_dir": trial.scratch / "output",
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": rows // micro_batch,
        "max_steps": work.steps,
        "learning_rate": LR,
        "lr_scheduler_type": "constant",
        "optim": "adamw_torch_fused",
        "bf16": trial.platform.precision == "bf16",
        "use_cpu": trial.platform.device == "cpu",
        "gradient_checkpointing": False,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    } | trial.settings.get("arguments", {})


def _sampling(trial: Trial) -> dict[str, Any]:
    work = trial.workload
    return {"num_generations": work.group_size, "max_completion_length": work.max_tokens, "shuffle_dataset": False}
