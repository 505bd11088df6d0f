"""Mistakes that the user can mend. The CLI shows them as one message and exits 2."""

import re

# In a URL, which a path may have cut to one slash; or among its options.
_PASSWORD = re.compile(r"(?i)(:/{1,2}[^\s:/]*:)(?:\S+|[^@\n]{1,64})(?=@)|((?:password|\bpwd)=)(?:'[^']*'|[^\s&]+)")


class EhrflowError(Exception):
    """A problem whose message names its cause and the remedy. A password in the message is masked."""

    def __init__(self, message: str = "") -> None:
        super().__init__(_PASSWORD.sub(r"\1\2***", str(message)))


class DataError(EhrflowError):
    """The data is missing, unreadable or unfit for the study."""


class OptionError(EhrflowError):
    """An option, or a combination of plugins, cannot work."""


class ModelError(EhrflowError):
    """A model cannot be saved or opened."""
