"""Silencing scikit-learn where a limit on iterations is part of the method."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_lock = threading.Lock()
_restore = ExitStack()
_users = 0


@contextmanager
def stopping_early() -> Iterator[None]:
    """Warning filters belong to the process, so the first thread to enter sets them and the last restores them."""
    from sklearn.exceptions import ConvergenceWarning

    global _users
    with _lock:
        if not _users:
            _restore.enter_context(warnings.catch_warnings(action="ignore", category=ConvergenceWarning))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _restore.close()
