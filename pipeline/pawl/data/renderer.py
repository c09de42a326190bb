"""Rows to token ids and masks, through the model's own tokenizer and chat template."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pawl.data.chat import Chat
from pawl.data.rows import Message, Row, conversation, prompt_messages
from pawl.data.template import Template, Tools, UnfitError
from pawl.data.transcript import Span, Transcriber, Transcript
from pawl.errors import StageError
from pawl.samples import Sample
from pawl.store.digests import digest

if TYPE_CHECKING:
    from transformers import GenerationConfig, PreTrainedTokenizerBase


@dataclass(frozen=True)
class Rendered:
    text: str
    ids: list[int]
    mask: NDArray[np.bool_]
    spans: list[Span]
    """The characters of the tokens that carry loss."""
    omitted: set[str]


class Renderer:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, chat: Chat, end_ids: Iterable[int | None]) -> None:
        self.tokenizer = tokenizer
        self._chat = chat
        self._template = Template(tokenizer, chat)
        self.stop_ids = frozenset(
            end for end in (self._template.turn_end, tokenizer.eos_token_id, *end_ids) if end is not None
        )
        self.stop_tokens = [str(tokenizer.convert_ids_to_tokens(each)) for each in sorted(self.stop_ids)]
        special = {token.content for token in tokenizer.added_tokens_decoder.values()}
        self._special_ids = frozenset(tokenizer.added_tokens_decoder)
        self._transcriber = Transcriber(self._template, special.intersection(self.stop_tokens))

    @classmethod
    def load(cls, folder: Path, chat: Chat, generation: GenerationConfig | None = None) -> Renderer:
        """From a model's folder, which need hold no weights. `generation` is the loaded model's, if there is one."""
        from transformers import AutoConfig, AutoTokenizer, GenerationConfig
        from transformers.utils import GENERATION_CONFIG_NAME

        saved = GenerationConfig if (folder / GENERATION_CONFIG_NAME).exists() else AutoConfig
        listed = getattr(generation or saved.from_pretrained(folder, trust_remote_code=False), "eos_token_id", None)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        return cls(tokenizer, chat, listed if isinstance(listed, list) else [listed])

    @cached_property
    def digest(self) -> str:
        """Of all that shapes the ids, so that checkpoints of one lineage share their tokenised data."""
        tokenizer = self.tokenizer
        vocabulary = [tokenizer.backend_tokenizer.to_str(), tokenizer.special_tokens_map, self.stop_tokens]
        return digest([*vocabulary, self._template.source, self._template.example, self._chat])

    def prompt(self, messages: Sequence[Message], tools: Tools = None, **template_args: Any) -> list[int]:
        """The ids after which the assistant speaks."""
        turns = self._template.with_system(messages)
        return self.ids(self._template.render(turns, tools, add_generation_prompt=True, **template_args))

    def supervised(self, rows: Sequence[Row]) -> list[Sample]:
        """The ids of each whole conversation, with loss on the assistant's turns and the token that ends each."""
        samples = []
        for number, rendered in enumerate(self.render(rows), 1):
            if isinstance(rendered, UnfitError):
                raise StageError(f"Row {number}: {rendered}")
            samples.append(Sample(rendered.ids, rendered.mask.tolist()))
        return samples

    def render(self, rows: Sequence[Row], whole: bool = True) -> list[Rendered | UnfitError]:
        """Each row as it is learnt, or without `whole` as it is asked; or why the template cannot write it."""
        transcripts = [self._transcribe(row, whole) for row in rows]
        texts = [each.text if isinstance(each, Transcript) else "" for each in transcripts]
        # The template writes the special tokens, so the tokenizer must not add a second BOS.
        encoded = self.tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)
        return [
            _masked(transcript, ids, encoding.offsets, self._special_ids)
            if isinstance(transcript, Transcript)
            else transcript
            for transcript, ids, encoding in zip(transcripts, encoded.input_ids, encoded.encodings or (), strict=True)
        ]

    def ids(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def text(self, ids: Sequence[int]) -> str:
        """A completion as a reward reads it: markup such as `</think>` stays, and the stop token goes."""
        body = ids[:-1] if ids and ids[-1] in self.stop_ids else ids
        return str(self.tokenizer.decode(list(body), clean_up_tokenization_spaces=False))

    def _transcribe(self, row: Row, whole: bool) -> Transcript | UnfitError:
        try:
            if "prompt" not in row:
                return self._document(row["text"])
            if whole:
                return self._transcriber.whole(conversation(row), row.get("tools"))
            return self._transcriber.prompt(prompt_messages(row), row.get("tools"))
        except UnfitError as error:
            return error

    def _document(self, text: str) -> Transcript:
        """Plain text is learnt whole, between the tokens that open and close a document."""
        if not self.tokenizer.eos_token:
            raise UnfitError("the tokenizer has no end-of-text token to close plain text with.")
        closed = text.rstrip().endswith(tuple(self.stop_tokens))
        whole = self._opening + text.removeprefix(self._opening) + ("" if closed else self.tokenizer.eos_token)
        return Transcript(whole, [(len(self._opening), len(whole))])

    @cached_property
    def _opening(self) -> str:
        adds_one = self.tokenizer.encode("a")[0] == self.tokenizer.bos_token_id
        return str(self.tokenizer.bos_token) if adds_one else ""


def _masked(
    transcript: Transcript, ids: list[int], offsets: Sequence[Span], special: Container[int]
) -> Rendered | UnfitError:
    mask, spans = np.zeros(len(ids), np.bool_), []
    for start, end in transcript.spans:
        first = max(1, bisect_right(offsets, start, key=itemgetter(1)))
        if first < len(ids) and ids[first] in special and offsets[first][0] < start:
            first += 1  # A cue that strips white space has swallowed the reply's indentation.
        last = bisect_left(offsets, end, key=itemgetter(0))
        if first >= last:
            return UnfitError("it has no token to learn. Remove it.")
        mask[first:last] = True
        spans.append((offsets[first - 1][1], offsets[last - 1][1]))
    return Rendered(transcript.text, ids, mask, spans, transcript.omitted)
