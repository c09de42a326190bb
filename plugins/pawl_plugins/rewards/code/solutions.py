"""Finds the Python in a completion. Nothing here runs it."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator
from itertools import islice
from textwrap import dedent, indent

from pawl_plugins.rewards.code.earlier_blocks import needed_statements
from pawl_plugins.rewards.thinking import without_thinking

_BLOCK = re.compile(
    r"(?:^ *|(?<=[>\]])|(?=```py))``` *(?P<language>[\w+#-]*) *\n(?P<code>.*?)"
    r"(?:^ *```(?![a-z])|```(?= *(?:$|</|\[DONE]))|\Z)",
    re.MULTILINE | re.DOTALL,
)
# Where a tag may also be Python, as `[DONE]` is, or part of a sentence, it must begin its line.
_TAG = re.compile(
    r"((?<!\S)<(?:answer|solution)>|^<code>$|^ *\[(?:BEGIN|PYTHON)])"
    r"|(</(?:answer|solution)>(?!\S)|^</code>|^ *\[(?:DONE|/PYTHON)])",
    re.MULTILINE,
)
_CODE_START = re.compile(r"^(?:def |async def |class |import |from \S+ import |@|\w[\w, ]* = )", re.MULTILINE)
_SENTENCE = re.compile(r"^(?:\*\*)?[A-Z][a-z']*(?:,? [\w`]|[:.!*])", re.MULTILINE)
_STATEMENT = re.compile(r"\b(?:return|yield|raise|pass)\b|[=(]")
_INDENT = "    "
_MAX_SENTENCES = 40


def parse(source: str) -> ast.Module | None:
    """`None` unless it compiles, and is more than the bare words and numbers that prose can be."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "<source>", "exec", dont_inherit=True)
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    prose = (ast.Expr, ast.AnnAssign)
    is_code = any(not isinstance(each, prose) for each in tree.body) or ast.Call in map(type, ast.walk(tree))
    return tree if is_code else None


def find_starter(prompt: str) -> str:
    """The code in a prompt, which a completion may continue."""
    for code in [prompt, *reversed(_blocks(prompt)), *_without_prose(prompt)]:
        for starter in (code.rstrip() + "\n", f"{code.rstrip()}\n{_INDENT}...\n"):
            if parse(starter):
                return starter
    return ""


def find_solution(completion: str, names: Collection[str], starter: str) -> tuple[str, ...]:
    """Sources to run in turn, or none. `names` are those that the tests need."""
    reply = without_thinking(completion)
    before = completion[: completion.rfind(reply)]
    reply = (before[len(before.rstrip(" \t")) :] + reply).replace("\r\n", "\n")  # A body needs its indent back.
    blocks = [*_blocks(reply), *_tagged(_BLOCK.sub("", reply))]
    pieces = [block for block in blocks if _defines(block, names)][-1:] or blocks[::-1]
    if reply.count("```") < 2 or not blocks:  # A lone fence may close a block that the prompt opened.
        pieces += [reply, *_without_prose(reply.partition("```")[0])]
    for code in pieces:
        earlier = blocks[: blocks.index(code)] if code in blocks else []
        is_whole = not starter or _defines(dedent(code), names, margin="")
        if not is_whole and (continued := _continue(starter, code)):
            return _with_its_needs(continued, names, earlier)
        if parse(dedent(code)):
            return (starter, *_with_its_needs(dedent(code), names, earlier))
    return ()


def _blocks(text: str) -> list[str]:
    """Blocks marked as Python, or else the unmarked ones, which more often hold a sample of output."""
    found = [(block["language"].lower(), block["code"]) for block in _BLOCK.finditer(text)]
    marked = [code for language, code in found if language.startswith("py")]
    return marked or [code for language, code in found if not language]


def _tagged(text: str) -> Iterator[str]:
    """Bare code between tags. Either can be missing: a prompt may end with one, and a stop string drop the other."""
    parts = [None, None, *_TAG.split(text), None, None]
    for opener, inner, closer in zip(parts[::3], parts[2::3], parts[4::3], strict=False):
        if inner and inner.strip() and (opener or closer):
            yield next((code for code in _without_prose(inner) if parse(dedent(code))), inner)


def _without_prose(text: str) -> Iterator[str]:
    """Stretches that run from the top, or from the first line of code, to the end or to a sentence. Longest first."""
    ends = [*(sentence.start() for sentence in islice(_SENTENCE.finditer(text), _MAX_SENTENCES)), len(text)]
    first_code = _CODE_START.search(text)
    for start in sorted({0, first_code.start() if first_code else 0}):
        yield from (text[start:end] for end in reversed(ends) if end > start)


def _defines(code: str, names: Collection[str], margin: str = " *") -> bool:
    return any(re.search(rf"^{margin}(?:def|class) {name}\b", code, re.MULTILINE) for name in names)


def _with_its_needs(solution: str, names: Collection[str], earlier: list[str]) -> tuple[str, ...]:
    trees = {code: tree for code in map(dedent, earlier) if (tree := parse(code))}
    tree = parse(solution) if trees else None
    return (*needed_statements(tree, names, trees), solution) if tree else (solution,)


def _continue(starter: str, body: str) -> str | None:
    """A body may have lost its indent, or only that of its first line."""
    for indented in (body, _INDENT + body, indent(body, _INDENT)):
        if indented.lstrip("\n").startswith((" ", "\t")) and parse(starter + indented) and _STATEMENT.search(body):
            return starter + indented
    return None
