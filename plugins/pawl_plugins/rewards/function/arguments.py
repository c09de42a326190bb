"""What a function may ask for by name: Pawl's own arguments, TRL's and verl's."""

from collections.abc import Sequence
from typing import Any, Self, SupportsIndex

from pawl import SOURCE, TYPED_ANSWER, Row, prompt_messages

Item = tuple[Row, str, Sequence[int] | None]
"""A row, a completion and its ids."""

# TRL's trainer passes these. Nothing here reads what is logged through them.
_FROM_A_TRAINER = {"trainer_state": None, "log_extra": lambda *_, **__: None, "log_metric": lambda *_, **__: None}


class _Text(str):
    """Text that also reads as a conversation of one turn.

    TRL's functions are written for either form, and one that catches its own errors would score the other 0.
    """

    turn: dict[str, str]

    @classmethod
    def of(cls, text: str, role: str, content: str) -> Self:
        made = cls(text)
        made.turn = {"role": role, "content": content}
        return made

    def __getitem__(self, key: SupportsIndex | slice | str) -> str:
        if isinstance(key, str):
            return self.turn[key]
        return self.of(str(self)[key] if self else "", **self.turn) if key in (0, -1) else str(self)[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self.turn.get(key, default)


def for_one(row: Row, text: str) -> dict[str, Any]:
    as_in_verl = {"data_source": row.get(SOURCE), "extra_info": None, "solution_str": text}
    gold = {"ground_truth": _as_in_the_file(row)} if "answer" in row else {}
    return {**as_in_verl, **row, **gold, "completion": text, "row": row}


def for_batch(items: Sequence[Item], as_messages: bool) -> dict[str, Any]:
    rows, texts, ids = (list[Any](column) for column in zip(*items, strict=True))
    columns = {column: [row.get(column) for row in rows] for column in {key for row in rows for key in row}}
    if "answer" in columns:
        columns["answer"] = list(map(_as_in_the_file, rows))
    prompts: list[Any] = columns.pop("prompt", [None] * len(rows))
    if as_messages:
        prompts = [prompt_messages(row) if "prompt" in row else [] for row in rows]
        texts = [[{"role": "assistant", "content": text}] for text in texts]
    else:
        prompts = [_Text.of(each, "user", each) if isinstance(each, str) else each for each in prompts]
        texts = [_Text.of(text, "assistant", text) for text in texts]
    return columns | _FROM_A_TRAINER | {"prompts": prompts, "completions": texts, "completion_ids": ids, "rows": rows}


def _as_in_the_file(row: Row) -> Any:
    return row.get(TYPED_ANSWER, row.get("answer"))
