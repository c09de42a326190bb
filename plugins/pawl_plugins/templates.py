"""Prompts that are written around a row's question, from options with `$slots`."""

from string import Template

from pydantic import AfterValidator

from pawl import Message, Row, prompt_messages


def slots(*names: str) -> AfterValidator:
    def check(text: str) -> str:
        if not set(names) <= set(Template(text).get_identifiers()):
            raise ValueError(f"it must hold {' and '.join(f'${name}' for name in names)}.")
        return text

    return AfterValidator(check)


def reworded(row: Row, template: str, **values: str) -> list[Message]:
    """The row's prompt, with the template in place of its last turn. That turn is `$prompt`."""
    *earlier, question = prompt_messages(row)
    return [*earlier, {**question, "content": Template(template).safe_substitute(values, prompt=question["content"])}]
