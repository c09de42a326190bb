"""Reads a row's tests, in whichever format they come. Nothing here runs them."""

import ast
import builtins
import json
import symtable
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from pawl import Row, prompt_messages
from pawl_plugins.rewards.code.inside import checking
from pawl_plugins.rewards.code.solutions import find_starter, parse

_COLUMNS = ("tests", "test_list", "test")
_SETUP_COLUMNS = ("test_imports", "test_setup_code")


class UnusableTestsError(Exception):
    """No completion of the row could be graded."""


class Suite(NamedTuple):
    """Either a program or cases."""

    program: CodeType | None = None
    modules: tuple[str, ...] = ()
    """What the program uses without importing it."""
    names: tuple[str, ...] = ()
    """What the program takes from the solution."""
    starter: str = ""
    cases: tuple[tuple[str, str], ...] = ()
    """Standard input, and the output expected for it."""


def read_suite(row: Row, column: str | None) -> Suite:
    columns = (column,) if column else _COLUMNS
    tests = next(filter(None, (_from_json(row.get(each)) for each in columns)), None)
    if tests is None:
        raise UnusableTestsError(f"the row has no tests in {' or '.join(f'`{each}`' for each in columns)}")
    if isinstance(tests, Mapping) or (isinstance(tests, list | tuple) and isinstance(tests[0], Mapping)):
        return Suite(cases=_cases(tests))
    source = "\n".join(map(_text, [*(_from_json(row.get(each)) or "" for each in _SETUP_COLUMNS), tests]))
    entry_point = str(row.get("entry_point") or "").strip()
    prompt = prompt_messages(row)[-1]["content"] if entry_point and row.get("prompt") else ""
    return _program(source, entry_point, prompt)


def _from_json(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError):
            return json.loads(value)
    return value


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "\n".join(map(_text, value))
    if not isinstance(value, str | int | float):
        raise UnusableTestsError(f"the tests hold a {type(value).__name__} where text belongs")
    return str(value)


def _cases(tests: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> tuple[tuple[str, str], ...]:
    try:
        if isinstance(tests, Mapping):
            pairs = list(zip(tests["inputs"], tests["outputs"], strict=True))
            are_calls = bool(tests.get("fn_name")) or isinstance(tests["inputs"], str)
        else:
            pairs = [(case["input"], case["output"]) for case in tests]
            are_calls = any(case.get("fn_name") or case.get("testtype") == "functional" for case in tests)
    except (KeyError, TypeError, ValueError):
        raise UnusableTestsError("the cases do not pair each input with an output") from None
    if are_calls:
        raise UnusableTestsError("the cases are not a list of standard inputs: write calls as assert lines")
    cases = tuple((_text(given).removesuffix("\n") + "\n", _text(expected)) for given, expected in pairs)
    if not any(expected.strip() for _, expected in cases):
        raise UnusableTestsError("the cases expect no output")
    return cases


@lru_cache(maxsize=256)
def _program(source: str, entry_point: str, prompt: str) -> Suite:
    starter = find_starter(prompt)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            if entry_point and "check" in _unused_functions(tree):
                tree.body += ast.parse(f"check({entry_point})").body
            _require_runnable(tree)
            tree.body[:0] = _helpers(starter, entry_point)
            tree.body.sort(key=lambda statement: getattr(statement, "module", None) != "__future__")
            modules, names = _outside_names(tree, entry_point)
            watched = ast.fix_missing_locations(_Watched().visit(tree))
            return Suite(compile(watched, "<tests>", "exec", dont_inherit=True, optimize=0), modules, names, starter)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise UnusableTestsError(f"the tests have a syntax error: {error}") from None


def _helpers(starter: str, entry_point: str) -> list[ast.stmt]:
    """The tests get their own copy of the prompt's other functions, which the solution could redefine."""
    tree = parse(starter)
    solved = entry_point.partition("(")[0]
    return [each for each in tree.body if getattr(each, "name", None) != solved] if tree else []


def _unused_functions(tree: ast.Module) -> dict[str, ast.FunctionDef | ast.AsyncFunctionDef]:
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    functions = (each for each in tree.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef))
    return {function.name: function for function in functions if function.name not in used}


def _require_runnable(tree: ast.Module) -> None:
    unused = _unused_functions(tree)
    for name, function in unused.items():
        if name.startswith("test") and len(function.args.args) > len(function.args.defaults):
            raise UnusableTestsError(f"nothing gives `{name}` its arguments")
    dead = [function for name, function in unused.items() if not name.startswith("test")]
    nodes = [node for statement in tree.body if statement not in dead for node in ast.walk(statement)]
    if not any(map(_is_assertion, nodes)):
        raise UnusableTestsError("the tests assert nothing")
    if missing := _imported(tree) - {*sys.stdlib_module_names, checking.SOLUTION}:
        raise UnusableTestsError(f"the tests import {min(missing)}, and tests can use only the standard library")


def _is_assertion(node: ast.AST) -> bool:
    if isinstance(node, ast.Assert):
        return not (isinstance(node.test, ast.Constant) and node.test.value)
    return isinstance(node, ast.Raise) or (isinstance(node, ast.Attribute) and node.attr.startswith(("assert", "fail")))


def _imported(tree: ast.Module) -> set[str]:
    modules = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "." for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return {module.partition(".")[0] for module in modules}


def _outside_names(tree: ast.Module, entry_point: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What the tests use and do not define: standard modules, and the solution's names.

    A solution that could supply `math` or `set` could bend any comparison. It supplies a built-in only if that is
    the entry point, or the one thing that the tests call.
    """
    symbols = [each for each in _symbols(symtable.symtable(ast.unparse(tree), "<tests>", "exec")) if each.is_global()]
    defined = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
    free = {each.get_name() for each in symbols if not each.get_name().startswith("__")} - defined
    dotted = {ast.unparse(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    modules = free & dotted & sys.stdlib_module_names
    names = free - modules - (vars(builtins).keys() - {entry_point})
    if not names and checking.SOLUTION not in _imported(tree):
        names = free - modules
        if len(names) != 1:
            raise UnusableTestsError("the tests call nothing of the solution's")
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module == checking.SOLUTION)
    names |= {alias.name for node in imports for alias in node.names} - {"*"}
    return tuple(sorted(modules)), tuple(sorted(names))


def _symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from table.get_symbols()
    for child in table.get_children():
        yield from _symbols(child)


class _Watched(ast.NodeTransformer):
    """Lets `checking` see each assert and each test function, whatever the tests do about failures."""

    def visit_Module(self, node: ast.Module) -> ast.AST:
        for statement in node.body:
            if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) and statement.name.startswith("test"):
                statement.decorator_list.append(ast.Name(checking.TRACK, ast.Load()))
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return ast.copy_location(ast.With([ast.withitem(ast.Name(checking.WATCH, ast.Load()))], [node]), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """`unittest.main` would exit early, or hide its result."""
        return ast.Constant(None) if ast.unparse(node.func) == "unittest.main" else self.generic_visit(node)
