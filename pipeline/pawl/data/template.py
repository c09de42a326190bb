"""A chat template, and what it does with each kind of turn, found out by rendering marked examples."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from os.path import commonprefix
from typing import TYPE_CHECKING, Any, NamedTuple

from pawl.data.chat import Chat
from pawl.data.rows import Message
from pawl.errors import StageError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Tools = Sequence[Any] | None
ADVICE = "`chat: {template: plain}` works with any model"
# Private-use characters, which templates leave alone.
_SAID, _REPLY = "\ue000\ue7a1\ue000", "\ue000\ue7a2\ue000"
_USER: Message = {"role": "user", "content": "Hello"}
_TOOL = {"name": "probe_tool", "description": "A test.", "parameters": {"type": "object", "properties": {}}}
_CALL = {"id": "call00001", "type": "function", "function": {"name": "probe_tool", "arguments": {"probe_key": 1}}}
_CALLER: Message = {"role": "assistant", "content": "", "tool_calls": [_CALL]}


class UnfitError(StageError):
    """The template cannot write this conversation truthfully."""


class Cue(NamedTuple):
    """What the template writes between a turn's text and the assistant's reply."""

    header: str
    """Before every reply."""
    opening: str
    """After the header when a reply is to be generated, such as a thinking tag."""


class Template:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, chat: Chat) -> None:
        self._tokenizer = tokenizer
        self._chat = chat
        self.source = chat.template or tokenizer.chat_template
        self._cues: dict[str, Cue] = {}

    def with_system(self, messages: Sequence[Message]) -> list[Message]:
        lacks_one = self._chat.system is not None and messages[0]["role"] != "system"
        return [*([{"role": "system", "content": self._chat.system}] if lacks_one else []), *messages]

    def render(self, messages: Sequence[Message], tools: Tools = None, **arguments: Any) -> str:
        if tools and not self._shows_tools:
            raise UnfitError(f"the chat template leaves out tools. Set one that has them: {ADVICE}.")
        if any("tool_calls" in each for each in messages) and self._takes_arguments_as_text:
            messages = [_with_text_arguments(each) if "tool_calls" in each else each for each in messages]
        return self._apply(messages, tools, **arguments)

    def cue(self, before: Sequence[Message]) -> Cue:
        """For a reply that follows `before`, a few turns whose last one's text does not matter."""
        last = before[-1]
        key = last["role"]
        if key == "tool" or key not in self._cues:  # A result may be followed by its id or name.
            marked = [*before[:-1], {**last, "content": _SAID}]
            served = self.render(marked, add_generation_prompt=True).partition(_SAID)[2]
            past = self.render([*marked, {"role": "assistant", "content": _REPLY}, _USER]).partition(_SAID)[2]
            header = commonprefix([served, past.partition(_REPLY)[0]])  # noqa: RUF071
            if not header.strip():
                raise UnfitError(f"the chat template shows no {key} turn before a reply. Set another: {ADVICE}.")
            self._cues[key] = Cue(header, served[len(header) :])
        return self._cues[key]

    @cached_property
    def example(self) -> str:
        """One exchange as it is written now. Some templates write the date."""
        return self._apply([_USER, {"role": "assistant", "content": _REPLY}]) if self.source else ""

    @cached_property
    def turn_end(self) -> int | None:
        """The special token after a reply, if there is one."""
        after = self.example.partition(_REPLY)[2].lstrip()
        special = self._tokenizer.added_tokens_decoder.items()
        return next((key for key, token in special if token.content.strip() and after.startswith(token.content)), None)

    @cached_property
    def _shows_tools(self) -> bool:
        return "probe_tool" in self._apply([_USER], [{"type": "function", "function": _TOOL}])

    @cached_property
    def _takes_arguments_as_text(self) -> bool:
        for as_text in (False, True):
            with suppress(UnfitError):
                text = self._apply([_USER, _with_text_arguments(_CALLER) if as_text else _CALLER])
                if "probe_key" in text and "'probe_key'" not in text:
                    return as_text
        raise UnfitError(f"the chat template leaves out tool calls. Set one that has them: {ADVICE}.")

    def _apply(self, messages: Iterable[Message], tools: Tools = None, **arguments: Any) -> str:
        if not self.source:
            raise StageError(f"The model has no chat template. Set `chat.template` in the pipeline file: {ADVICE}.")
        turns: Any = list(messages)
        options: Any = self._chat.template_args | arguments | ({"tools": tools} if tools else {})
        try:
            return str(
                self._tokenizer.apply_chat_template(turns, chat_template=self._chat.template, tokenize=False, **options)
            )
        except Exception as error:  # A template raises whatever its expressions do.
            raise UnfitError(f"the chat template refuses it ({error}). Change the row, or the template.") from None


def _with_text_arguments(message: Message) -> Message:
    def changed(function: dict[str, Any]) -> dict[str, Any]:
        return function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}

    return {**message, "tool_calls": [call | {"function": changed(call["function"])} for call in message["tool_calls"]]}
