"""`plugins`: what is installed, with every option."""

import inspect
import json
from typing import Annotated, Any

import typer

from ehrflow.cli.screen import progress, show
from ehrflow.cli.terminal import table, text
from ehrflow.config.discovery import Plugin, catalogue
from ehrflow.config.options import options_of


def described(plugin: Plugin) -> dict[str, Any]:
    options = [
        {
            "name": name,
            "flag": f"--{plugin.name}.{name}",
            "type": option.accepts,
            "default": option.default,
            "help": option.help,
        }
        for name, option in options_of(plugin.target).items()
    ]
    fields = ("name", "role", "distribution", "version", "summary")
    return {name: getattr(plugin, name) for name in fields} | {"options": options}


def default_text(default: Any) -> str:
    if isinstance(default, list):
        return ",".join(map(str, default)) or "none"
    return str(default).lower() if default is None or isinstance(default, bool) else str(default)


def plugins(
    name: Annotated[str | None, typer.Argument(help="Show this plugin's options.", show_default=False)] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the installed plugins, or one plugin's options."""
    installed = catalogue()
    chosen = [installed.find(name)] if name else list(installed.plugins.values())
    for failure in installed.failures.values():
        progress().notice(failure)
    if as_json:
        print(json.dumps([described(plugin) for plugin in chosen], indent=1, default=str))
    elif name is None:
        rows = [(plugin.name, plugin.role, plugin.distribution, plugin.summary) for plugin in chosen]
        show(
            [
                table("Plugins", ["Name", "Role", "From", "Summary"], rows, words=4),
                text("`ehrflow plugins NAME` lists one's options."),
            ]
        )
    else:
        plugin = chosen[0]
        rows = [(o["flag"], default_text(o["default"]), o["type"], o["help"]) for o in described(plugin)["options"]]
        about = (inspect.getdoc(plugin.target) or "").split("\n\n")
        show(
            [
                text(f"{plugin.name}: a {plugin.role} from {plugin.distribution} {plugin.version}", "bold"),
                *map(text, about),
                text(""),
            ]
        )
        show(
            [
                table("Options", ["Flag", "Default", "Takes", "Meaning"], rows, words=4)
                if rows
                else text("It has no options.")
            ]
        )
