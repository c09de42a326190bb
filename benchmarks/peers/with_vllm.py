"""vLLM by itself."""

import time

from benchmarks.peers.trial import Step, Trial

from vllm import LLM, SamplingParams


def sample(trial: Trial) -> list[Step]:
    work, steps = trial.workload, []
    engine = LLM(
        str(trial.model),
        dtype={"fp32": "float32", "bf16": "bfloat16"}[trial.platform.precision],
        max_model_len=1024,
        distributed_executor_backend="uni",
        generation_config="vllm",
        **trial.settings,
    )
    sampling = SamplingParams(n=work.group_size, max_tokens=work.max_tokens, logprobs=0, detokenize=False)
    for batch in trial.batches:
        prompts, started = [{"prompt_token_ids": trial.prompt_ids(row)} for row in batch], time.perf_counter()
        groups = engine.generate(prompts, sampling, use_tqdm=False)
        tokens = sum(len(completion.token_ids) for group in groups for completion in group.outputs)
        steps.append(Step(seconds=time.perf_counter() - started, tokens=tokens))
    return steps
