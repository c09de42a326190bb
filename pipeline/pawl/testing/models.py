"""A tiny chat model with random weights, built without a download."""

import string
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

SPECIAL = ["<unk>", "<s>", "</s>", "<user>", "<assistant>", "<end>", "<system>"]
VOCABULARY = [*SPECIAL, *string.printable[:97]]
BOS, EOS, END = map(SPECIAL.index, ["<s>", "</s>", "<end>"])
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
SHAPE = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}


def tiny_tokenizer(template: str | None = TEMPLATE) -> Any:
    """One token per ASCII character. Its pad is its EOS, and it adds a BOS as its template does."""
    backend = Tokenizer(models.WordLevel({token: index for index, token in enumerate(VOCABULARY)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    backend.decoder = decoders.Fuse()
    backend.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="</s>",
        add_bos_token=True,
        chat_template=template,
    )


def tiny_model(folder: Path, architecture: str = "llama", template: str | None = TEMPLATE, **config: Any) -> Path:
    """The same weights each time. `config` is laid over its own; with `hidden_size`, it must give the whole shape."""
    usual = {
        "vocab_size": len(VOCABULARY),
        "num_hidden_layers": 2,
        "max_position_embeddings": 4096,
        "initializer_range": 0.1,
        "bos_token_id": BOS,
        "eos_token_id": EOS,
        "pad_token_id": EOS,
    }
    shape = config if "hidden_size" in config else SHAPE | config
    torch.manual_seed(0)
    shaped = transformers.AutoConfig.for_model(architecture, **usual | shape)
    transformers.AutoModelForCausalLM.from_config(shaped).save_pretrained(folder)
    tiny_tokenizer(template).save_pretrained(folder)
    return folder
