"""Finds components: installed plugins by entry point, and a pipeline's own files."""

import inspect
import logging
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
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
LOCAL = "pawl_local_"


@dataclass(frozen=True)
class Origin:
    """An installed package, or a pipeline's own file with the digest of its source as its version."""

    package: str
    version: str


class Registry:
    def __init__(self, files: Iterable[Path] = ()) -> None:
        self._manager = pluggy.PluginManager(GROUP)
        self._manager.add_hookspecs(Hooks)
        self.claims: dict[tuple[str, str], dict[type[Component], Origin]] = defaultdict(dict)
        """By kind and name."""
        self.broken: list[str] = []
        self.versions: dict[str, str] = {}
        for entry in entry_points(group=GROUP):
            origin = Origin(entry.dist.name, entry.dist.version) if entry.dist else Origin(entry.name, "unknown")
            try:
                self._add(entry.load(), f"{origin.package}:{entry.name}", origin)
            except (Exception, SystemExit) as error:  # Its fault must not stop pipelines that do not use it.
                self.broken.append(
                    f"The plugin {origin.package} {origin.version} failed to load: {type(error).__name__}: {error}. "
                    "Repair it, or uninstall it."
                )
        for file in files:
            try:
                module = _import_file(file)
                self._add(module, str(file), Origin(file.name, module.__name__.removeprefix(LOCAL)))
            except (Exception, SystemExit) as error:
                raise InputError(f"plugins: {file} failed to load: {type(error).__name__}: {error}") from error

    def lookup(self, kind: str, name: str) -> type[Component]:
        claims = self.claims.get((kind, name), {})
        if not claims:
            names = [known for of_kind, known in self.claims if of_kind == kind]
            raise InputError(" ".join([unknown(kind, name, names), *self.broken]))
        if clash := self.clash(kind, name):
            raise InputError(clash)
        return next(iter(claims))

    def clash(self, kind: str, name: str) -> str | None:
        if len(packages := [origin.package for origin in self.claims[kind, name].values()]) < 2:
            return None
        return f'the {kind} "{name}" is claimed by {" and ".join(packages)}. Change `uses` in one, or remove one.'

    def notify(self, hook: str, **arguments: object) -> None:
        """Call each observer on its own: none can fail the run or silence another."""
        for observer in getattr(self._manager.hook, hook).get_hookimpls():
            try:
                observer.function(*(arguments[name] for name in observer.argnames))
            except Exception as error:
                log.warning("%s of %s raised %r", hook, observer.plugin_name, error)

    def _add(self, plugin: object, name: str, origin: Origin) -> None:
        self._manager.register(plugin, name)
        try:
            offered = self._offers(plugin)
        except BaseException:
            self._manager.unregister(plugin)
            raise
        for component in offered:
            self.claims[component.kind, component.uses][component] = origin
        self.versions[origin.package] = origin.version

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
    component.model_rebuild()  # An annotation that does not resolve would otherwise fail whoever first reads it.
    owners = [base for base in component.__mro__ if vars(base).keys() & component.one_of]
    if len(owners) == 1:
        raise InputError(f"{component.__name__} must define {' or '.join(component.one_of)}.")
    return component


def _import_file(file: Path) -> ModuleType:
    source = file.read_bytes()
    # Named by content, so the file shadows no package and an edited file is another module.
    name = f"{LOCAL}{sha256(source).hexdigest()[:16]}"
    spec = spec_from_file_location(name, file)
    if spec is None:
        raise InputError("a local plugin must be a .py file.")
    module = sys.modules[name] = module_from_spec(spec)
    # Not through the loader, whose bytecode cache misses a same-size edit made within a second.
    exec(compile(source, file, "exec"), vars(module))
    return module
