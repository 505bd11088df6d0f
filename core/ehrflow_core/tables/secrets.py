"""Keeping a database's password out of messages and files."""

import re
from collections.abc import Mapping
from urllib.parse import unquote

from ehrflow_core import Location

# Up to the last @, since a password may hold any character; but not an @ in a later `user=` or `password=`.
_IN_AUTHORITY = re.compile(r"(?s)(://?[^:/?]*):((?:(?![?&](?:user|password|sslpassword)=).)*)@")
_IN_OPTIONS = re.compile(r"(?is)(?<![a-z])(?:sslpassword|password|pwd)\s*=\s*('(?:\\.|[^'])*'|[^&]*)&?")


def redact(location: Location) -> str:
    """The location without any password. It still works where PGPASSWORD or ~/.pgpass supplies one."""
    if isinstance(location, Mapping):
        return f"frames in memory ({', '.join(map(str, location))})"
    shown = _IN_AUTHORITY.sub(r"\1@", str(location), count=1)
    return _IN_OPTIONS.sub("", shown).rstrip("?& ") if _IN_OPTIONS.search(shown) else shown


def password_in_authority(url: str) -> str:
    return found[2] if (found := _IN_AUTHORITY.search(url)) else ""


def scrub(message: str, url: str) -> str:
    """A driver's message without the password of `url`."""
    passwords = {password_in_authority(url), *_IN_OPTIONS.findall(url)} - {""}
    for password in sorted(passwords | set(map(unquote, passwords)), key=len, reverse=True):
        message = message.replace(password, "***")
    return message
