"""Mistakes that the user can mend. The CLI shows them as one message and exits 2."""


class EhrflowError(Exception):
    """A problem whose message names its cause and the remedy."""


class DataError(EhrflowError):
    """The data is missing, unreadable or unfit for the study."""


class OptionError(EhrflowError):
    """An option, or a combination of plugins, cannot work."""


class ModelError(EhrflowError):
    """A model cannot be saved or opened."""
