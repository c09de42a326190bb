"""Picks what a solution needs from the blocks before it, which may also hold drafts, fragments and demonstrations."""

import ast
import builtins
from collections.abc import Collection, Mapping

_DEFINITION = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_BUILTINS = frozenset(dir(builtins))


def needed_statements(solution: ast.Module, names: Collection[str], earlier: Mapping[str, ast.Module]) -> list[str]:
    """The source of each earlier statement that binds a name which the solution, or a test, uses and lacks."""
    statements = [(code, statement) for code, tree in earlier.items() for statement in tree.body]
    binders: dict[str, list[int]] = {}
    for index, (_, statement) in enumerate(statements):
        for name in _binds(statement):
            binders.setdefault(name, []).append(index)
    for name in set().union(*map(_binds, solution.body)) - {"*"}:
        binders.pop(name, None)
    wanted = {"*", *names}.union(*map(_reads, solution.body))
    needed: set[int] = set()
    while wanted:
        for index in set(binders.pop(wanted.pop(), ())) - needed:
            needed.add(index)
            wanted |= _reads(statements[index][1])
    lines = {code: code.split("\n") for code in earlier}
    return [_source(lines[code], each) for index, (code, each) in enumerate(statements) if index in needed]


def _binds(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITION):
        return {statement.name}
    nodes = list(ast.walk(statement))
    imported = {node.asname or node.name.partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    # A fragment's `sum = 0` is not meant to replace the built-in.
    return imported | (_names(nodes, ast.Store) - _BUILTINS)


def _reads(statement: ast.stmt) -> set[str]:
    """The names that a statement takes from outside itself."""
    nodes = list(ast.walk(statement))
    own = _names(nodes, ast.Store) | {node.arg for node in nodes if isinstance(node, ast.arg)}
    declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    return (_names(nodes, ast.Load) - own) | declared


def _names(nodes: list[ast.AST], use: type[ast.expr_context]) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, use)}


def _source(lines: list[str], statement: ast.stmt) -> str:
    first = min(node.lineno for node in [statement, *getattr(statement, "decorator_list", ())])
    return "\n".join(lines[first - 1 : statement.end_lineno])
