"""Which activations and parts exist, by name, and who provides each or is to blame for it."""

import contextlib
import dataclasses
import importlib.metadata
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import pluggy

from .. import hookspecs
from .._spec.checks import nearest_match, plain_params
from .._spec.errors import PluginError, SettingError, SpikesimError, in_one_line, warn
from .._spec.notation import bind, parse
from .._spec.part import Part, is_built_in, kind_of, needs_attrs, registered_name, settings
from .._version import __version__
from . import built_in_plugins

HOOKS = [name for name in vars(hookspecs) if name.startswith("spikesim_")]
HOOKS_BY_KIND = {
    "activation": "spikesim_activations",
    "loss": "spikesim_losses",
    "model": "spikesim_models",
    "initializer": "spikesim_initializers",
    "optimizer": "spikesim_optimizers",
    "observer": "spikesim_observers",
}
KINDS = tuple(HOOKS_BY_KIND)
_FUNCTIONS = ("activation", "loss")  # kinds whose entries are objects, or functions that build one


class Provider(NamedTuple):
    name: str
    version: str


BUILT_IN = Provider("spikesim", __version__)


class Entry(NamedTuple):
    kind: str
    name: str
    value: Any
    provider: Provider


def new_manager() -> pluggy.PluginManager:
    manager = pluggy.PluginManager("spikesim")
    manager.add_hookspecs(hookspecs)
    return manager


def name_of(plugin: object) -> str:
    return getattr(plugin, "__name__", None) or type(plugin).__qualname__


def admit(manager: pluggy.PluginManager, plugin: object, name: str) -> None:
    """Register a plugin. Refuse hooks that pluggy would accept but never call."""
    marked = 0
    for attribute in dir(plugin):
        options = manager.parse_hookimpl_opts(plugin, attribute)
        if options is None:
            if attribute.startswith("spikesim_") and inspect.isroutine(getattr(plugin, attribute)):
                raise PluginError(f"plugin {name!r}: {attribute} lacks @spikesim.hookimpl")
            continue
        marked += 1
        hook = options.get("specname") or attribute
        if hook not in HOOKS and not options.get("optionalhook"):
            raise PluginError(
                f"plugin {name!r}: there is no hook {hook!r}.{nearest_match(hook, HOOKS)}"
            )
        if hook in HOOKS and (fault := _why_unfit(getattr(plugin, attribute), hook, options)):
            raise PluginError(f"plugin {name!r}: {attribute} {fault}")
    if not marked:
        raise PluginError(
            f"plugin {name!r} has no hooks: it must be a module or an object whose functions "
            "are marked @spikesim.hookimpl"
        )
    try:
        manager.register(plugin, name)
    except pluggy.PluginValidationError as error:
        manager.unregister(name=name)
        raise PluginError(f"plugin {name!r}: {in_one_line(error)}") from error


def _why_unfit(
    function: Callable[..., object], hook: str, options: Mapping[str, object]
) -> str | None:
    """Why pluggy would never run this function's body or pass its arguments, if that is so."""
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        return "is written with `async def`, and nothing would await it. Use a plain `def`."
    is_wrapper = options.get("wrapper") or options.get("hookwrapper")
    if inspect.isgeneratorfunction(function) and not is_wrapper:
        return (
            "is a generator, so its body would never run. Use `return` in place of `yield`, or "
            "mark it @spikesim.hookimpl(wrapper=True)."
        )
    offered = inspect.signature(getattr(hookspecs, hook)).parameters
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and name in offered:
            return f"takes {name} by keyword only, so it would never get it. Remove the `*`."
    return None


def _hooks_of(plugin: object) -> list[object]:
    """Its hook functions. They are new objects once its module has been reloaded."""
    members = getattr(plugin, "__dict__", {}).values()
    return [m for m in members if inspect.isfunction(m) and hasattr(m, "spikesim_impl")]


class Registry:
    def __init__(self) -> None:
        self.manager = new_manager()
        self.providers: dict[str, Provider] = {}  # by the name that pluggy knows
        self.entries: list[Entry] = []
        self.failures: list[tuple[Provider, str]] = []
        self.clashes: list[str] = []
        self.installed: set[str] = set()
        self._admitted: dict[str, tuple[object, list[object]]] = {}  # plugins and their hooks

    def load_built_in(self) -> None:
        for load in built_in_plugins:
            self.add(load(), "spikesim", BUILT_IN)

    def load_installed(self) -> None:
        """pluggy's own loader stops at the first failure and skips a second plugin of one name."""
        for point in importlib.metadata.entry_points(group="spikesim"):
            package = point.dist
            provider = Provider(package.name, package.version) if package else Provider("?", "")
            key = provider.name
            if key in self.providers:
                key = f"{key}:{point.name}"
            try:
                self.clashes += self.add(point.load(), key, provider)
            except (Exception, SystemExit) as error:
                self.failures.append((provider, in_one_line(error)))
        self.installed = set(self.providers)
        for provider, reason in self.failures:
            warn(f"plugin {provider.name!r} was not loaded: {reason}")
        for clash in self.clashes:
            warn(clash)

    def add(self, plugin: object, key: str, provider: Provider) -> list[str]:
        """Add a plugin whole or not at all. Return a message for each name already taken."""
        admit(self.manager, plugin, key)
        try:
            offered = self._offers(plugin, key, KINDS, provider)
        except PluginError:
            self.manager.unregister(name=key)
            raise
        self.providers[key] = provider
        self._admitted[key] = plugin, _hooks_of(plugin)
        clashes = []
        for entry in offered:
            self.entries.append(entry)
            if len(rivals := self._named(entry.kind, entry.name)) > 1:
                clashes.append(_clash(rivals))
        return clashes

    def remove(self, key: str) -> None:
        provider, _ = self.providers.pop(key), self._admitted.pop(key)
        self.manager.unregister(name=key)
        self.entries = [entry for entry in self.entries if entry.provider is not provider]

    def refresh(self, kind: str = "", name: str = "") -> None:
        """Ask again each plugin that was reloaded, or whose hook may now give another `name`."""
        with _lock:
            offering = [entry.provider for entry in self._named(kind, name)]
            for key, (plugin, hooks) in list(self._admitted.items()):
                provider = self.providers[key]
                if provider is BUILT_IN:
                    continue
                asked = name and (not offering or any(other is provider for other in offering))
                if asked or hooks != _hooks_of(plugin):
                    self._ask_again(key, kind if hooks == _hooks_of(plugin) else None)

    def _ask_again(self, key: str, kind: str | None) -> None:
        provider, (plugin, hooks) = self.providers[key], self._admitted.pop(key)
        try:  # while it is out of `_admitted`, its hooks may themselves look names up
            if not kind:
                self.manager.unregister(name=key)
                admit(self.manager, plugin, key)
            kinds = [kind] if kind else KINDS
            offered = self._offers(plugin, key, kinds, provider)
            kept = [e for e in self.entries if e.provider is not provider or e.kind not in kinds]
            self.entries, hooks = kept + offered, _hooks_of(plugin)
        finally:
            self._admitted[key] = plugin, hooks

    def _offers(
        self, plugin: object, key: str, kinds: Sequence[str], provider: Provider
    ) -> list[Entry]:
        others = [other for other in self.manager.get_plugins() if other is not plugin]
        entries = []
        try:
            for kind in kinds:
                hook = HOOKS_BY_KIND[kind]
                for values in self.manager.subset_hook_caller(hook, others)():
                    if not isinstance(values, list | tuple):
                        raise PluginError(f"{hook} must return a list, not {values!r}")
                    entries += [Entry(kind, _entry_name(kind, v), v, provider) for v in values]
        except Exception as error:
            raise PluginError(f"plugin {key!r}: {in_one_line(error)}") from error
        return entries

    def _named(self, kind: str, name: str, built_in: bool = False) -> list[Entry]:
        """A plugin's entry takes the place of a built-in one, unless that one is asked for."""
        named = [entry for entry in self.entries if entry[:2] == (kind, name)]
        return [entry for entry in named if (entry.provider is BUILT_IN) == built_in] or named

    def stored(self, kind: str, name: str, built_in: bool) -> Entry | None:
        """What a name in a stored experiment means, whoever else has that name by now."""
        self.refresh()
        is_offered = any(entry.provider is not BUILT_IN for entry in self._named(kind, name))
        return self.find(kind, name, built_in) if built_in or is_offered else None

    def find(self, kind: str, name: str, built_in: bool = False) -> Entry:
        self.refresh(kind, name)
        entries = self._named(kind, name, built_in)
        if len(entries) > 1:
            raise PluginError(_clash(entries))
        if entries:
            return entries[0]
        known = sorted({entry.name for entry in self.entries if entry.kind == kind})
        failed = "".join(f" Plugin {who.name!r} failed to load." for who, _ in self.failures)
        raise SettingError(
            f"unknown {kind} {name!r}.{nearest_match(name, known)} "
            f"Registered: {', '.join(known)}.{failed}"
        )


def _entry_name(kind: str, value: Any) -> str:
    if kind not in _FUNCTIONS:
        if isinstance(value, type) and kind_of(value) == kind:
            return registered_name(value)
        raise PluginError(f"{value!r} is not a subclass of spikesim.{kind.title()}")
    name = value.name if kind_of(value) == kind else getattr(value, "__name__", "<")
    if not callable(value) or name.startswith("<"):
        raise PluginError(f"{value!r} is neither {_a(kind)} nor a named function that builds one")
    if ":" in name:
        raise PluginError(f"the name {name!r} must not hold ':', which introduces parameters")
    return name


def _a(kind: str) -> str:
    return f"{'an' if kind[0] in 'aeiou' else 'a'} {kind.title()}"


def _clash(rivals: list[Entry]) -> str:
    names = " and ".join(repr(entry.provider.name) for entry in rivals)
    return f"the {rivals[0].kind} {rivals[0].name!r} is provided by {names}: rename one."


_lock = threading.RLock()
_current: Registry | None = None


def registry() -> Registry:
    """The process's registry, filled at first use."""
    global _current
    with _lock:
        if _current is None:
            _current = Registry()  # set first: a plugin may build parts while it is imported
            _current.load_built_in()
            _current.load_installed()
        return _current


def register(plugin: object, name: str | None = None) -> None:
    """Make a plugin's parts and hooks known without packaging it.

    Args:
        plugin: A module or an object with functions marked `@hookimpl`.
        name: By default that of its module or class. It replaces a plugin that was registered under
            the same name, so a notebook's cell can be run again.

    Example:
        >>> class Cubes:
        ...     @hookimpl
        ...     def spikesim_activations(self):
        ...         return [Activation.polynomial([0, 0, 0, 1], name="cube")]
        >>> register(Cubes(), name="cubes")
        >>> Model("cube", d=100).activation.coefficients
        (0.0, 0.0, 0.0, 1.0)
        >>> unregister("cubes")
    """
    name = name or name_of(plugin)
    with _lock:
        known = registry()
        if known.manager.is_registered(plugin):
            if known.manager.get_name(plugin) in known.installed:
                return
            unregister(plugin)
        if name in known.installed:
            raise PluginError(f"an installed plugin is already called {name!r}: pass another name")
        if name in known.providers:
            known.remove(name)
        provider = Provider(name, str(getattr(plugin, "__version__", "")))
        if clashes := known.add(plugin, name, provider):
            known.remove(name)
            raise PluginError(clashes[0])


def unregister(plugin: object) -> None:
    """Undo `register`, which has an example. `plugin` is the plugin itself, or its name."""
    with _lock:
        known = registry()
        name = plugin if isinstance(plugin, str) else known.manager.get_name(plugin)
        if name is None or name not in known.providers or name in known.installed:
            raise SettingError(f"{plugin!r} was not registered with spikesim.register")
        known.remove(name)


def build(entry: Entry, values: Mapping[str, object]) -> Any:
    """The part or function of an entry, with these settings."""
    if entry.kind not in _FUNCTIONS:
        bind(entry.name, entry.value, values)
        return entry.value(**values)
    if kind_of(entry.value) != entry.kind:
        function = _family_member(entry, bind(entry.name, entry.value, values))
    elif values and values != entry.value.params:
        raise SettingError(
            f"{entry.kind} {entry.name!r} takes no parameters, but got {dict(values)}"
        )
    else:
        function = entry.value
    return function.replaced(provider=entry.provider)


def _family_member(entry: Entry, params: dict[str, object]) -> Any:
    if entry.provider is BUILT_IN:
        return entry.value(**params)
    try:
        member = entry.value(**params)
        if kind_of(member) != entry.kind:
            raise PluginError(f"it must return {_a(entry.kind)}, not {member!r}")
        # Saved under the family's name and arguments, a member can be built again.
        return member.replaced(name=entry.name, params=plain_params(params | member.params))
    except Exception as error:
        raise PluginError(
            f"{entry.kind} {entry.name!r} from {entry.provider.name!r}: {in_one_line(error)}"
        ) from error


def build_part(kind: str, name: str, values: Mapping[str, object]) -> Any:
    return build(registry().find(kind, name), values)


def as_part(name: str, value: object, kind: str) -> Any:
    """The part that a setting holds, or names as `name:key=value`."""
    if isinstance(value, str):
        return build_part(kind, *parse(value))
    if isinstance(value, type) and kind_of(value) == kind:
        raise SettingError(f"{name} must be an instance, not a class: write {value.__name__}(...)")
    if kind == "optimizer" and type(value).__module__.startswith("optax."):
        raise SettingError(f"{name} is one of optax's: wrap it, as in Optax(optax.sgd(1e-3))")
    if kind_of(value) != kind:
        raise SettingError(f"{name} must be a spikesim.{kind.title()}, not {value!r}")
    if dataclasses.is_dataclass(value) and attrs.has(type(value)):
        raise needs_attrs(value)
    return value


def provider_of(value: Any) -> Provider | None:
    """Who registered this activation, or this part's class."""
    if kind_of(value) in _FUNCTIONS and value.provider:
        return value.provider
    (known := registry()).refresh()
    owned = (e.provider for e in known.entries if e.value is value or e.value is type(value))
    return next(owned, None)


def plugin_versions(value: object) -> dict[str, str]:
    """The plugins that provide the parts of an experiment."""
    versions: dict[str, str] = {}
    if kind_of(value):
        provider = provider_of(value)
        if provider and provider != BUILT_IN:
            versions[provider.name] = str(provider.version)
    if isinstance(value, Part) or is_built_in(value):
        value = tuple(settings(value).values())
    for inner in value if type(value) is tuple else ():
        versions |= plugin_versions(inner)
    return versions


def source_of(part: object) -> str:
    """A part or an activation, and its plugin if it has one."""
    name = type(part).__name__ if isinstance(part, Part) else repr(str(part))
    provider = provider_of(part)
    plugin = f" from plugin {provider.name!r}" if provider and provider != BUILT_IN else ""
    return f"{kind_of(part)} {name}{plugin}"


def blamed(part: object, error: Exception) -> SpikesimError:
    kind = SettingError if isinstance(error, ValueError) else SpikesimError
    return kind(f"{source_of(part)} failed: {in_one_line(error)}")


@contextlib.contextmanager
def blame(part: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, SpikesimError) and provider_of(part) == BUILT_IN:
            raise  # our own messages already name what to change
        raise blamed(part, error) from error
