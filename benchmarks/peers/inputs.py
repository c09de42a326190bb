"""The model folder and the rows of a workload."""

import json
import os
import random
from pathlib import Path

import torch
from benchmarks.peers.workloads import Workload
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from pawl.store.models import download

QWEN3 = {"model_type": "qwen3", "vocab_size": 151936, "num_hidden_layers": 28, "head_dim": 128}
QWEN3 |= {"num_attention_heads": 16, "num_key_value_heads": 8}
SHAPES = {
    "qwen3-0.6b": QWEN3 | {"hidden_size": 1024, "intermediate_size": 3072},
    "qwen3-1.7b": QWEN3 | {"hidden_size": 2048, "intermediate_size": 6144},
    "tiny": QWEN3 | {"vocab_size": 2000, "num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 32},
}
MARKS = ["<end>", "<unk>", "<user>", "<assistant>"]
TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}> {{ m.content }} <end> {% endfor %}"
    "{% if add_generation_prompt %}<assistant> {% endif %}"
)


def model_folder(model: str, scratch: Path, device: str) -> Path:
    if model not in SHAPES:
        return download(model)
    if not (folder := scratch / model).exists():
        config = AutoConfig.for_model(**SHAPES[model], tie_word_embeddings=True, eos_token_id=0)
        torch.manual_seed(0)
        with torch.device(device):
            built = AutoModelForCausalLM.from_config(config)
        built.cpu().save_pretrained(folder)
        torch.cuda.empty_cache()
        words = [*MARKS, *(f"w{number}" for number in range(config.vocab_size - len(MARKS)))]
        backend = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
        backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        backend.add_special_tokens(MARKS)
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<end>", chat_template=TEMPLATE)
        tokenizer.save_pretrained(folder)
    return folder


def rows(workload: Workload, seed: int) -> list[dict[str, str]]:
    """No row comes twice, so no cache and no compiled shape is reused that a real run would not reuse."""
    chooser, count = random.Random(seed), workload.steps * workload.batch_size
    if workload.lengths:
        texts = [
            [" ".join(f"w{chooser.randrange(1000)}" for _ in range(length)) for length in workload.lengths]
            for _ in range(count)
        ]
    else:
        if "PAWL_TEST_DATA" not in os.environ:
            raise SystemExit("Set PAWL_TEST_DATA to a folder that holds gsm8k/train.jsonl.")
        lines = Path(os.environ["PAWL_TEST_DATA"], "gsm8k", "train.jsonl").read_text(encoding="utf-8").splitlines()
        problems = [json.loads(line) for line in chooser.sample(lines, count * workload.joined)]
        texts = [
            ["\n\n".join(problem[key] for problem in problems[start::count]) for key in ("question", "answer")]
            for start in range(count)
        ]
    return [{"prompt": prompt, "response": response, "answer": response} for prompt, response in texts]
