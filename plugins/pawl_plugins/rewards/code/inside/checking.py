"""Runs the tests, in a process of their own, against a solution that they reach only through proxies."""

import builtins
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from importlib import import_module
from types import CodeType, CoroutineType, GeneratorType, ModuleType, TracebackType
from typing import Any, NoReturn

from .remote import Peer, Proxy

SOLUTION = "solution"
"""The module that the tests may import the solution from."""
WATCH, TRACK = "__watch_assert__", "__track_test__"
"""`suites` puts each assert under the first, and decorates each test function with the second."""
Verdict = tuple[str, str]
"""A status and a reason."""


class SolutionPeer(Peer):
    """The tests' end of the line."""

    def __init__(self, inbox: int, outbox: int, printed: int) -> None:
        super().__init__(inbox, outbox)
        self.questions = 0
        self._printed, self._echoed = printed, 0

    def ask(self, operation: str, /, *args: Any, **kwargs: Any) -> Any:
        self.questions += 1
        try:
            return super().ask(operation, *args, **kwargs)
        finally:  # The tests may be capturing what the solution prints.
            output = os.pread(self._printed, os.fstat(self._printed).st_size, self._echoed)
            self._echoed += len(output)
            sys.stdout.write(output.decode(errors="replace"))

    def perform(self, operation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """From most objects, such as a function or a generator, attributes lead to the tests' own variables."""
        if operation in (getattr, setattr):
            owner, name = args[:2]
            if type(owner).__module__ not in ("__main__", "_io") or type(name) is not str or name.startswith("__"):
                raise AttributeError(name)
        return operation(*args, **kwargs)


class _Watch:
    """An assert that does not pass ends the run, even under the tests' own `except`."""

    def __init__(self, conclude: Callable[[Verdict], NoReturn]) -> None:
        self.passed = 0
        self.unfinished: dict[str, Callable[[], object]] = {}
        self._conclude = conclude

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            self._conclude(_failed(error))
        self.passed += 1

    def track(self, test: Callable[..., object]) -> Callable[..., object]:
        @wraps(test)
        def tracked(*args: object, **kwargs: object) -> object:
            result = test(*args, **kwargs)
            if not isinstance(result, CoroutineType | GeneratorType):
                self.unfinished.pop(test.__name__, None)
            return result

        if test.__code__.co_argcount == len(test.__defaults__ or ()):
            self.unfinished[test.__name__] = test
        return tracked


def check(
    program: CodeType,
    modules: Sequence[str],
    names: Sequence[str],
    solution: SolutionPeer,
    conclude: Callable[[Verdict], NoReturn],
) -> NoReturn:
    watch = _Watch(conclude)
    tests = sys.modules["__main__"] = ModuleType("__main__")
    try:
        taken = _take(names, solution)
        solution.questions = 0
        vars(tests).update({name: import_module(name) for name in modules}, **taken)
        vars(tests).update({WATCH: watch, TRACK: watch.track})
        _run_script(program, tests)
        for test in list(watch.unfinished.values()):
            _run_to_end(test)
        for name, value in list(vars(tests).items()):
            if type(value) is not Proxy and isinstance(value, type) and value.__module__ == "__main__":
                watch.passed += _run_class(name, value)
    except BaseException as error:
        conclude(_failed(error))
    checked_data = watch.passed and any(type(value) is not Proxy for value in taken.values())
    if not (solution.questions or checked_data):
        conclude(("bad_gold", "the tests ended without using the solution"))
    conclude(("correct", ""))


def _take(names: Sequence[str], solution: SolutionPeer) -> dict[str, Any]:
    fetch = partial(getattr, solution.proxy(0))
    module = sys.modules[SOLUTION] = ModuleType(SOLUTION)
    vars(module).update(__getattr__=fetch, __all__=[], __path__=[])
    # A built-in must not stand in for a function that the solution left out.
    taken = {name: None for name in names if name in vars(builtins)}
    for name in names:
        with suppress(AttributeError):
            taken[name] = fetch(name)
    return taken


def _run_script(program: CodeType, tests: ModuleType) -> None:
    try:
        exec(program, vars(tests))
    except SystemExit as ending:
        if ending.code:
            raise


def _run_to_end(test: Callable[[], object]) -> None:
    result = test()
    if isinstance(result, CoroutineType):
        import_module("asyncio").run(result)
    elif isinstance(result, GeneratorType):
        list(result)


def _run_class(name: str, kind: type) -> int:
    """Run a class of tests in the manner of unittest or pytest. Returns how many of the former passed."""
    if (unittest := sys.modules.get("unittest")) and issubclass(kind, unittest.TestCase):
        result = unittest.defaultTestLoader.loadTestsFromTestCase(kind).run(unittest.TestResult())
        if not result.wasSuccessful():
            raise AssertionError
        return int(result.testsRun - len(result.skipped))
    for method in dir(kind):
        if name.startswith("Test") and method.startswith("test"):
            case = kind()
            if hasattr(case, "setup_method"):
                case.setup_method()
            _run_to_end(getattr(case, method))
    return 0


def _failed(error: BaseException) -> Verdict:
    """Names only a built-in exception: the solution chose any other name, and the message."""
    kind = next(each for each in type(error).__mro__ if vars(builtins).get(each.__name__) is each)
    return "wrong", "a test failed" if kind is AssertionError else f"a test ended in {kind.__name__}"
