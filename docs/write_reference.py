"""Write docs/reference.md from the options' own definitions. Run it with `make reference`."""

import inspect
from collections.abc import Iterator
from pathlib import Path

from ehrflow.cli.plugins import default_text
from ehrflow.config.discovery import ROLES, catalogue
from ehrflow.config.options import options_of
from ehrflow.config.settings import Settings

PAGE = Path(__file__).with_name("reference.md")
_INTRODUCTION = """# Reference

`make reference` writes this page from the options' definitions. `ehrflow COMMAND --help` lists a command's own flags.

An option is a flag (`--sda.layers 3`), a key in a study file (`layers = 3` under `[sda]`) and a keyword in Python
(`sda={"layers": 3}`). `none` unsets one. A size at its default shrinks to fit small data, with a notice; any other is
refused. Relative paths in a study file start from its folder.

## Settings

These are the top level of a study file. The flag for `pipelines` is `--pipeline`.
"""


def _table(cls: type, prefix: str) -> Iterator[str]:
    if options := options_of(cls):
        yield from ("| Option | Default | Takes | Meaning |", "|---|---|---|---|")
        for name, option in options.items():
            cells = (f"`{prefix}{name}`", f"`{default_text(option.default)}`", option.accepts, option.help)
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        yield ""


def reference() -> str:
    lines = [_INTRODUCTION, *_table(Settings, "")]
    for role in ROLES:
        lines += [f"## {role.capitalize()}s", ""]
        for plugin in catalogue().of_role(role):
            if plugin.distribution == "ehrflow":
                lines += [f"### `{plugin.name}`", "", inspect.getdoc(plugin.target) or "", ""]
                lines += _table(plugin.target, f"--{plugin.name}.")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
