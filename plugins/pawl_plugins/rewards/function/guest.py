"""`python -m ...guest FD` loads a user's function, and calls it for each request on that connection."""

import asyncio
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from runpy import run_path
from typing import Any

from pawl import SOURCE, TYPED_ANSWER, Grade, PawlError, Row, exit_with_parent, prompt_messages, without_quoting

Item = tuple[Row, str, Sequence[int] | None]
BATCH_NAMES = {"completions", "completion_ids"}
ITEM_NAMES = {"completion", "solution_str"}
# TRL's trainer passes these. Nothing here reads what is logged through them.
TRAINER_ARGUMENTS = {"trainer_state": None, "log_extra": lambda *_, **__: None, "log_metric": lambda *_, **__: None}


class Caller:
    def __init__(self, target: str, args: Mapping[str, Any], as_messages: bool | None) -> None:
        self._function, self._args, self._as_messages = _load(target), args, as_messages
        parameters = inspect.signature(self._function).parameters.values()
        self._names = {each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
        self._takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
        self.batched = bool(self._names & BATCH_NAMES)
        if not self.batched and not self._names & ITEM_NAMES:
            raise PawlError("name a parameter `completion` to grade one, or `completions` to grade a list, as in TRL.")
        blank: Item = ({}, "", None)
        given = {*(_batch([blank], False) if self.batched else _one(*blank)), *args}
        needed = (each for each in parameters if each.default is each.empty and each.name in self._names)
        self.columns = [each.name for each in needed if each.name not in given]
        self._loop = asyncio.new_event_loop()

    def grade(self, items: Sequence[Item]) -> list[Grade]:
        if not self.batched:
            return [_grade(self._call(_one(*item))) for item in items]
        forms = [isinstance(row.get("prompt"), list) for row, *_ in items]
        if len(set(forms)) == 1:
            return self._grade_batch(items, forms[0])
        parts = {form: [item for item, own in zip(items, forms, strict=True) if own == form] for form in (False, True)}
        grades = {form: iter(self._grade_batch(part, form)) for form, part in parts.items()}
        return [next(grades[form]) for form in forms]

    def _grade_batch(self, items: Sequence[Item], conversational: bool) -> list[Grade]:
        as_messages = conversational if self._as_messages is None else self._as_messages
        try:
            return list(map(_grade, self._call(_batch(items, as_messages))))
        except TypeError as error:
            # `completion[0]["content"]` on text: the function was written for conversations.
            if self._as_messages is not None or "string indices" not in str(error):
                raise
            self._as_messages = True
            return self._grade_batch(items, True)

    def _call(self, offered: Mapping[str, Any]) -> Any:
        arguments = {name: value for name, value in offered.items() if self._takes_any or name in self._names}
        result = self._function(**arguments | dict(self._args))
        return self._loop.run_until_complete(result) if inspect.isawaitable(result) else result


def _load(target: str) -> Callable[..., Any]:
    module, _, name = target.rpartition(":")
    is_file = module.endswith(".py")
    sys.path.insert(0, str(Path(module).parent.resolve() if is_file else Path.cwd()))
    found = run_path(module, run_name="pawl_reward") if is_file else vars(import_module(module))
    function = found.get(name) if is_file else getattr(sys.modules[module], name, None)
    if not callable(function):
        functions = [key for key, value in found.items() if inspect.isfunction(value)]
        raise PawlError(f'{module} has no function "{name}". It has: {", ".join(functions) or "none"}.')
    return function  # type: ignore[no-any-return]


def _one(row: Row, text: str, ids: Sequence[int] | None) -> dict[str, Any]:
    as_in_verl = {"solution_str": text, "ground_truth": row.get("answer")}
    return {"data_source": row.get(SOURCE), "extra_info": None, **row, **as_in_verl, "completion": text, "row": row}


def _batch(items: Sequence[Item], as_messages: bool) -> dict[str, Any]:
    rows, texts, ids = (list[Any](column) for column in zip(*items, strict=True))
    columns = {column: [row.get(column) for row in rows] for column in {key for row in rows for key in row}}
    if "answer" in columns:  # TRL passes a column as the file has it.
        columns["answer"] = [row.get(TYPED_ANSWER, row.get("answer")) for row in rows]
    prompts = columns.pop("prompt", [None] * len(rows))
    if as_messages:
        prompts = [prompt_messages(row) if "prompt" in row else [] for row in rows]
        texts = [[{"role": "assistant", "content": text}] for text in texts]
    return {
        **columns,
        **TRAINER_ARGUMENTS,
        "prompts": prompts,
        "completions": texts,
        "completion_ids": ids,
        "rows": rows,
    }


def _grade(result: Any) -> Grade:
    return Grade.of(result.get("score") if isinstance(result, Mapping) else result)


def main(pipe: Connection) -> None:
    caller = None
    while True:
        request = pipe.recv()
        try:
            if caller is None:
                caller = Caller(*request)
                pipe.send((None, (caller.batched, caller.columns)))
            else:
                pipe.send((None, caller.grade(request)))
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}"
            said = without_quoting(error, [text for _, text, _ in request] if caller else [])
            pipe.send((str(error) if isinstance(error, PawlError) else f"raised {said} at {place}", None))


if __name__ == "__main__":
    exit_with_parent()
    main(Connection(int(sys.argv[1])))
