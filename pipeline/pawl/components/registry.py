"""Finds components: installed plugins by entry point, and a pipeline's own files."""

import inspect
import logging
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

import pluggy

from pawl.components.base import Component
from pawl.components.hooks import GROUP, HOOK_OF_KIND, Hooks
from pawl.errors import InputError, unknown

log = logging.getLogger(__name__)


class Registry:
    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._manager = pluggy.PluginManager(GROUP)
        self._manager.add_hookspecs(Hooks)
        self._claims: dict[tuple[str, str], dict[type[Component], str]] = defaultdict(dict)
        self._broken: list[str] = []
        self.versions: dict[str, str] = {}
        for entry in entry_points(group=GROUP):
            package = entry.dist.name if entry.dist else entry.name
            try:
                self._add(entry.load(), f"{package}:{entry.name}")
            except Exception as error:  # Another package's fault must not stop pipelines that do not use it.
                self._broken.append(f"The plugin {package} failed to load: {error!r}.")
            else:
                self.versions[package] = entry.dist.version if entry.dist else "unknown"
        for file in files:
            try:
                self._add(_import_file(file), str(file))
            except Exception as error:
                raise InputError(f"plugins: {file} failed to load: {type(error).__name__}: {error}") from error

    def lookup(self, kind: str, name: str) -> type[Component]:
        claims = self._claims.get((kind, name), {})
        if not claims:
            names = [known for of_kind, known in self._claims if of_kind == kind]
            raise InputError(" ".join([unknown(kind, name, names), *self._broken]))
        if len(claims) > 1:
            raise InputError(
                f'the {kind} "{name}" is claimed by {" and ".join(claims.values())}. Change `uses` in one.'
            )
        return next(iter(claims))

    def notify(self, hook: str, **arguments: object) -> None:
        """Call each observer on its own: none can fail the run or silence another."""
        for observer in getattr(self._manager.hook, hook).get_hookimpls():
            try:
                observer.function(*(arguments[name] for name in observer.argnames))
            except Exception as error:
                log.warning("%s of %s raised %r", hook, observer.plugin_name, error)

    def _add(self, plugin: object, origin: str) -> None:
        self._manager.register(plugin, origin)
        try:
            offered = self._offers(plugin)
        except Exception:
            self._manager.unregister(plugin)
            raise
        for component in offered:
            self._claims[component.kind, component.uses][component] = origin

    def _offers(self, plugin: object) -> list[type[Component]]:
        kind_of_hook = {hook: kind for kind, hook in HOOK_OF_KIND.items()}
        offered = []
        for caller in self._manager.get_hookcallers(plugin) or []:
            if not caller.has_spec():
                raise InputError(unknown("hook", caller.name, filter(_is_hook, vars(Hooks))))
            if kind := kind_of_hook.get(caller.name):
                (own,) = (hook for hook in caller.get_hookimpls() if hook.plugin is plugin)
                offered += [_checked(component, kind) for component in own.function()]  # type: ignore[attr-defined]
        return offered


@cache
def installed() -> Registry:
    return Registry()


def _is_hook(name: str) -> bool:
    return name.startswith("pawl_")


def _checked(component: object, kind: str) -> type[Component]:
    if not (isinstance(component, type) and issubclass(component, Component) and component.kind == kind):
        raise InputError(f"{HOOK_OF_KIND[kind]} must return subclasses of {kind.title()}, not {component!r}.")
    if not hasattr(component, "uses"):
        raise InputError(f'{component.__name__} needs a name: add `uses = "..."` to the class.')
    if inspect.isabstract(component):
        raise InputError(f"{component.__name__} must define {', '.join(component.__abstractmethods__)}.")
    owners = [base for base in component.__mro__ if vars(base).keys() & component.one_of]
    if len(owners) == 1:
        raise InputError(f"{component.__name__} must define {' or '.join(component.one_of)}.")
    return component


def _import_file(file: Path) -> ModuleType:
    source = file.read_bytes()
    # Named by content, so the file shadows no package and an edited file is another module.
    name = f"pawl_local_{sha256(source).hexdigest()[:16]}"
    spec = spec_from_file_location(name, file)
    if spec is None:
        raise InputError("a local plugin must be a .py file.")
    module = sys.modules[name] = module_from_spec(spec)
    # Not through the loader, whose bytecode cache misses a same-size edit made within a second.
    exec(compile(source, file, "exec"), vars(module))
    return module
