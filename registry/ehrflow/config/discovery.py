"""Finding plugins through the entry-point group `ehrflow`."""

import difflib
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import attrs
import pluggy

from ehrflow_core import OptionError, hooks

ROLES = ("source", "representer", "predictor", "evaluator", "outcome")


@attrs.frozen
class Plugin:
    name: str
    role: str
    distribution: str
    version: str
    target: Any  # an attrs class, or a command's function

    @property
    def summary(self) -> str:
        return str((self.target.__doc__ or "").strip().partition("\n")[0])


@attrs.frozen
class Catalogue:
    plugins: dict[str, Plugin]
    commands: dict[str, Callable[..., str]]
    failures: dict[str, str]  # by entry point

    def of_role(self, role: str) -> list[Plugin]:
        return [plugin for plugin in self.plugins.values() if plugin.role == role]

    def find(self, name: str, role: str | None = None) -> Plugin:
        plugin = self.plugins.get(name)
        if plugin and role in (None, plugin.role):
            return plugin
        if name in self.failures:
            raise OptionError(f"{self.failures[name]} Reinstall or remove it.")
        choices = [plugin.name for plugin in (self.of_role(role) if role else self.plugins.values())]
        problem = f"{name} is a {plugin.role}, not a {role}." if plugin else f"There is no {role or 'plugin'} '{name}'."
        raise OptionError(f"{problem} {suggest(name, choices)}")


def suggest(given: str, choices: Iterable[str]) -> str:
    """The remedy for a name that is not among the choices."""
    choices = sorted(choices)
    close = difflib.get_close_matches(given.lower(), choices, n=1)
    return (f"Did you mean {close[0]}? " if close else "") + f"Choose from: {', '.join(choices) or 'none'}."


@cache
def catalogue() -> Catalogue:
    """Every installed plugin. One that fails to load is set aside with its reason, and the others still work."""
    found: dict[str, Plugin] = {}
    commands: dict[str, Plugin] = {}
    failures, origins = {}, {}
    for entry in entry_points(group="ehrflow"):
        # Parsing a distribution's metadata is slow, and most entry points share one.
        if entry.dist not in origins:
            origins[entry.dist] = (entry.dist.name, entry.dist.version) if entry.dist else ("unknown", "unknown")
        distribution, version = origins[entry.dist]
        try:
            offered = _offered(entry.load())
        except Exception as error:
            failures[entry.name] = f"The plugin {entry.name} of {distribution} failed to load: {error!r}."
            continue
        for role, name, target in offered:
            table = commands if role == "command" else found
            if name in table and getattr(target, "gives_way", False):
                continue
            if (
                name in table
                and table[name].target is not target
                and not getattr(table[name].target, "gives_way", False)
            ):
                raise OptionError(
                    f"Two plugins are named {name}: one from {table[name].distribution} and one from {distribution}. "
                    "Uninstall one of them."
                )
            table[name] = Plugin(name, role, distribution, version, target)
    ordered = sorted(found.values(), key=lambda plugin: (ROLES.index(plugin.role), plugin.name))
    return Catalogue({p.name: p for p in ordered}, {p.name: p.target for p in commands.values()}, failures)


def _offered(module: object) -> list[tuple[str, str, Any]]:
    # A manager for each entry point, so that a fault is pinned on the right one.
    manager = pluggy.PluginManager("ehrflow")
    manager.add_hookspecs(hooks)
    manager.register(module)
    manager.check_pending()
    offered = [
        (role, name, target)
        for role in (*ROLES, "command")
        for answer in getattr(manager.hook, f"ehrflow_{role}s")()
        for name, target in answer.items()
    ]
    for role, name, target in offered:
        if role != "command" and not attrs.has(target):
            raise TypeError(f"{name} must be an attrs class")
    return offered
