"""Finds the assistant's turns in a conversation that was rendered whole, with no markers from the template.

A turn starts after the template's cue and ends with the next stop token. Every other turn must then be found outside
those spans, so a template that drops or merges turns is noticed.
"""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pawl.data.rows import Message, is_learnt
from pawl.data.template import ADVICE, Template, Tools, UnfitError

Span = tuple[int, int]


@dataclass
class Transcript:
    text: str
    spans: list[Span] = field(default_factory=list)
    """The characters to learn."""
    omitted: set[str] = field(default_factory=set)
    """What the template chose to leave out, such as the reasoning of earlier turns."""


class Transcriber:
    def __init__(self, template: Template, stop_tokens: Collection[str]) -> None:
        self._template = template
        self._stop = re.compile("|".join(map(re.escape, sorted(stop_tokens, key=len, reverse=True))))

    def whole(self, given: Sequence[Message], tools: Tools) -> Transcript:
        messages = self._template.with_system(given)
        transcript = Transcript(self._template.render(messages, tools))
        if self._template.turn_end is None:
            raise UnfitError(
                "the chat template ends a reply with no special token of this model's, so a tuned model would "
                f"never stop. Set another: {ADVICE}."
            )
        cursor, since = 0, 0
        for index, message in enumerate(messages):
            if message["role"] != "assistant" or index == 0:
                cursor = _find(messages, index, transcript, cursor)
                continue
            span, cursor = self._reply(messages, since, index, transcript, cursor)
            since = index
            if is_learnt(message):
                transcript.spans.append(span)
        return transcript

    def prompt(self, given: Sequence[Message], tools: Tools) -> Transcript:
        messages = self._template.with_system(given)
        transcript = Transcript(self._template.render(messages, tools, add_generation_prompt=True))
        cursor = 0
        for index, message in enumerate(messages):
            if message["role"] != "assistant":
                cursor = _find(messages, index, transcript, cursor)
        return transcript

    def _reply(
        self, messages: Sequence[Message], since: int, index: int, transcript: Transcript, cursor: int
    ) -> tuple[Span, int]:
        """The span of turn `index`, and where its stop token starts. `since` is the reply before it."""
        text, message, last = transcript.text, messages[index], messages[index - 1]
        user = {"role": "user", "content": "Hello"}
        before: dict[str, list[Message]] = {
            "tool": [user, *messages[since:index]],
            "assistant": [user, {"role": "assistant"}],
        }
        cue = self._template.cue(before.get(last["role"], [{"role": last["role"]}]))
        if any(cue.header in each["content"] for each in messages[since:index] if each["role"] == "system"):
            raise UnfitError(f"the system turn holds the template's own {cue.header!r}. Remove that.")
        if stop := self._stop.search(json.dumps(message, ensure_ascii=False)):
            raise UnfitError(f"a reply holds the stop token {stop[0]}, where a served model would end. Remove it.")
        start = text.find(cue.header, cursor)
        stop = self._stop.search(text, start + len(cue.header)) if start >= 0 else None
        if stop is None:
            raise UnfitError(f"the chat template marks no start and end of turn {index + 1}. Set another: {ADVICE}.")
        start += len(cue.header)
        if text.startswith(cue.opening, start):
            start += len(cue.opening)
        elif index == len(messages) - 1 and not text.startswith(cue.opening.partition("\n")[0], start):
            transcript.omitted.add(f"the {cue.opening!r} with which it opens a served reply")
        _check_reply(message, index, text[start : stop.start()], cue.opening, transcript.omitted)
        return (start, stop.end()), stop.start()


def _find(messages: Sequence[Message], index: int, transcript: Transcript, cursor: int) -> int:
    """Where the text of a turn that is not learnt ends. Templates move the system's about."""
    said, role = messages[index]["content"].strip(), messages[index]["role"]
    if role == "system":
        spoken = sum(each["content"].count(said) for each in messages if each["role"] != "system")
        if said and transcript.text.count(said) <= spoken:
            transcript.omitted.add("the system message")
        return cursor
    for written in (said, json.dumps(said, ensure_ascii=False)[1:-1]):
        if (start := transcript.text.find(written, cursor)) >= 0:
            return start + len(written)
    raise UnfitError(f"the chat template leaves out turn {index + 1}, of the {role}. Set another: {ADVICE}.")


def _check_reply(message: Message, index: int, written: str, opening: str, omitted: set[str]) -> None:
    thoughts, _, reply = message["content"].rpartition("</think>")
    names = [call["function"]["name"] for call in message.get("tool_calls", ())]
    lacks_reply = reply.strip() not in opening + written
    if any(name not in written for name in names) or (lacks_reply and not names):
        raise UnfitError(f"the chat template does not write all of turn {index + 1}. Set another: {ADVICE}.")
    if lacks_reply:
        omitted.add("the text beside a tool call")
    if (message.get("reasoning_content") or thoughts.rpartition("<think>")[2]).strip() not in written:
        omitted.add("reasoning")
