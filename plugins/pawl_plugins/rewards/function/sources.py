"""The source files behind a function, so that editing any of them reruns what it graded."""

import ast
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path


def source_files(module: str, folder: Path) -> list[Path]:
    """A file or a module in `folder`, with whatever it imports from beside it; or all of an installed package."""
    top = module.partition(".")[0]
    root = (folder / module).parent if module.endswith(".py") else folder
    waiting = [folder / module] if module.endswith(".py") else _named(top, folder)
    if not waiting and (spec := find_spec(top)):
        places = spec.submodule_search_locations or [str(spec.origin)]
        return [file for place in places for file in _named(top, Path(place).parent)]
    found = set()
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += [imported for name in _imports(file) for imported in _named(name, root)]
    return sorted(found)


def _named(name: str, folder: Path) -> list[Path]:
    return [*folder.glob(f"{name}.py"), *sorted((folder / name).rglob("*.py"))]


def _imports(file: Path) -> Iterator[str]:
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return  # It cannot be imported, and so imports nothing.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
