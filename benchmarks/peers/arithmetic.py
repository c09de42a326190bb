"""How much multiplying a workload needs, and how fast this machine multiplies."""

import timeit
from collections.abc import Sequence
from os.path import commonprefix

import torch
from benchmarks.peers.trial import Step, Trial
from transformers import AutoConfig

from pawl.worker.setup import Platform


def matrix_rate(platform: Platform) -> float:
    """FLOP/s of large products, by the faster of torch's two libraries on a CPU."""
    size, dtype = 8192 if platform.device == "cuda" else 2048, {"fp32": torch.float32, "bf16": torch.bfloat16}
    matrix = torch.randn(size, size, device=platform.device, dtype=dtype[platform.precision])
    products = [lambda: (matrix @ matrix)[0, 0].item()]
    if platform.device == "cpu":
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(matrix, matrix, None, "none", [], ""))
    return 2 * size**3 / min(min(timeit.repeat(product, number=1, repeat=10)) for product in products)


def needed_flops(trial: Trial, steps: Sequence[Step]) -> float:
    """Of the steps after the first, with shared tokens run once, logits only at targets, and tied groups skipped."""
    work, config = trial.workload, AutoConfig.from_pretrained(trial.model)
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    queries, keys = config.num_attention_heads * width, config.num_key_value_heads * width
    per_layer = config.hidden_size * (2 * queries + 2 * keys + 3 * config.intermediate_size)

    def forward(prompt: float, response: float) -> float:
        tokens = prompt + work.group_size * response
        pairs = prompt**2 / 2 + work.group_size * response * (prompt + response / 2)
        head = work.group_size * response * config.hidden_size * config.vocab_size
        return 2 * (config.num_hidden_layers * (tokens * per_layer + 2 * pairs * queries) + head)

    total = 0.0
    for batch, step in zip(trial.batches[1:], steps[1:], strict=True):
        # One pass samples, or is the reference's.
        passes = (work.kind != "sft") + (work.kind != "sample") * step.learnt * (2 if work.lora else 3)
        response = step.tokens / len(batch) / work.group_size
        opening = len(commonprefix(list(map(trial.prompt_ids, batch))))  # noqa: RUF071
        total -= (passes + (work.kind == "distill")) * (len(batch) - 1) * forward(opening, 0)
        for row in batch:
            prompt = len(trial.prompt_ids(row))
            total += passes * forward(prompt, response)
            total += (work.kind == "distill") * forward(prompt + len(trial.response_ids(row)), response)
    return total
