"""`python -m ...guest FD` loads a user's function, and calls it for each request on that connection."""

import asyncio
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

from pawl import Grade, PawlError, exit_with_parent, without_quoting
from pawl_plugins.rewards.function.arguments import Item, for_batch, for_one

BATCH_NAMES = {"completions", "completion_ids"}
ITEM_NAMES = {"completion", "solution_str"}


class Caller:
    def __init__(self, target: str, args: Mapping[str, Any], as_messages: bool | None) -> None:
        self._function, self._args, self._as_messages = _load(target), args, as_messages
        parameters = inspect.signature(self._function).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self._names = {each.name for each in named}
        self._takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters)
        self.batched = bool(self._names & BATCH_NAMES)
        if not self.batched and not self._names & ITEM_NAMES:
            raise PawlError("name a parameter `completion` to grade one, or `completions` to grade a list, as in TRL.")
        given = {*(for_batch([({}, "", None)], False) if self.batched else for_one({}, "")), *args}
        needed = [each.name for each in named if each.default is each.empty and each.name not in given]
        self.columns = ["answer" if name == "ground_truth" and not self.batched else name for name in needed]
        self._loop = asyncio.new_event_loop()

    def grade(self, items: Sequence[Item]) -> list[Grade]:
        if not self.batched:
            return [_grade(self._call(for_one(row, text))) for row, text, _ in items]
        forms = [self._takes_messages(item) for item in items]
        if len(set(forms)) == 1:
            return list(map(_grade, self._call(for_batch(items, forms[0]))))
        parts = {form: [item for item, own in zip(items, forms, strict=True) if own == form] for form in (False, True)}
        grades = {form: iter(self.grade(part)) for form, part in parts.items()}
        return [next(grades[form]) for form in forms]

    def _takes_messages(self, item: Item) -> bool:
        return isinstance(item[0].get("prompt"), list) if self._as_messages is None else self._as_messages

    def _call(self, offered: Mapping[str, Any]) -> Any:
        arguments = {name: value for name, value in offered.items() if self._takes_any or name in self._names}
        result = self._function(**arguments | dict(self._args))
        return self._loop.run_until_complete(result) if inspect.isawaitable(result) else result


def _load(target: str) -> Callable[..., Any]:
    place, _, name = target.rpartition(":")
    is_file = place.endswith(".py")
    sys.path.insert(0, str(Path(place).parent.resolve() if is_file else Path.cwd()))
    sys.dont_write_bytecode = True  # Bytecode misses a same-size edit made within a second.
    module = _import_file(place) if is_file else import_module(place)
    if not callable(function := getattr(module, name, None)):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise PawlError(f'{place} has no function "{name}". It has: {", ".join(functions) or "none"}.')
    return function  # type: ignore[no-any-return]


def _import_file(file: str) -> ModuleType:
    spec = spec_from_file_location("pawl_reward", file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _grade(result: Any) -> Grade:
    return Grade.of(result["score"] if isinstance(result, Mapping) and "score" in result else result)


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
    with suppress(EOFError):
        main(Connection(int(sys.argv[1])))
