"""A judge that runs in the worker, on the pipeline's sampler."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pawl import Chat, Context, Grade, Prompt, Sampling, StageError
from pawl_plugins.rewards.judge.questions import CUT_OFF, TOO_LONG, Question, Respondent, messages

# Questions reach the sampler already rendered. A guard's template is no chat: it writes the assistant's turn into
# the middle of a question, and may read only lists of parts.
_VERBATIM = Chat(template="{% for m in messages %}{{ m.content }}{{ eos_token if m.role == 'assistant' }}{% endfor %}")


@contextmanager
def local_model(ctx: Context, model: str, max_tokens: int, template_args: Mapping[str, Any]) -> Iterator[Respondent]:
    judge = ctx.load_model(model, _VERBATIM)
    render = _own_template(model, judge.tokenizer, template_args)
    with ctx.rollouts(judge, None, Sampling(max_tokens, temperature=0)) as rollouts:

        def ask(questions: Sequence[Question]) -> list[str | Grade]:
            texts = list(map(render, questions))
            fitting = [text for text in texts if len(judge.renderer.ids(text)) < judge.context_length]
            groups = rollouts.draw([Prompt({"prompt": text}) for text in fitting])
            answers: dict[str, str | Grade] = {
                text: CUT_OFF if rollout.completion.cut_off else rollout.text
                for text, group in zip(fitting, groups, strict=True)
                for rollout in group.rollouts
            }
            return [answers.get(text, TOO_LONG) for text in texts]

        yield Respondent(ask, [token for token in judge.tokenizer.get_added_vocab() if token.strip()])


def _own_template(model: str, tokenizer: Any, template_args: Mapping[str, Any]) -> Callable[[Question], str]:
    def render(turns: Sequence[Mapping[str, object]]) -> str:
        return str(tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True, **template_args))

    def as_strings(question: Question) -> str:
        return render(messages(question))

    def as_parts(question: Question) -> str:
        return render([turn | {"content": [{"type": "text", "text": turn["content"]}]} for turn in messages(question)])

    # Llama Guard 3 1B reads only lists of parts. Given strings, it judges an empty conversation without a word.
    sign = "Is this text shown?"
    for way in (as_strings, as_parts):
        if tokenizer.chat_template and sign in way((sign,)):
            return way
    raise StageError(f'The judge "{model}" has no chat template that shows it the text. Name a chat model.')
