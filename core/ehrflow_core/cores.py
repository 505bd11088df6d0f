"""Holding BLAS, OpenMP and torch to one thread each.

A sum split over threads is rounded differently for each number of threads. So the libraries get one thread, and
ehrflow splits the work itself, into parts that do not depend on the number of cores.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# Read by a library as it loads, which for most is in the middle of a run.
_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class _Limit:
    """Thread counts belong to the process, so the first to enter sets them and the last to leave restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._restore = ExitStack()
        self._openmp: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._openmp = self._restore.enter_context(_limited())
            self._users += 1
        try:
            with self._openmp.limit(limits=1):  # OpenMP keeps its count for each calling thread.
                yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._restore.close()


@contextmanager
def _limited() -> Iterator[Any]:
    from threadpoolctl import ThreadpoolController

    libraries, torch = ThreadpoolController(), sys.modules.get("torch")
    before = {name: os.environ.get(name) for name in _VARIABLES}
    torch_threads = torch.get_num_threads() if torch else None
    os.environ.update(dict.fromkeys(_VARIABLES, "1"))
    try:
        with libraries.limit(limits=1):
            if torch:
                torch.set_num_threads(1)
            yield libraries.select(user_api="openmp")
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})
        if before["OMP_NUM_THREADS"] is None:
            _release_late_libraries({library.filepath for library in libraries.lib_controllers})
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(torch_threads or int(before["OMP_NUM_THREADS"] or usable_cores()))


def _release_late_libraries(earlier: set[str]) -> None:
    """A library that loaded under the limit would otherwise stay on one thread for the rest of a user's session."""
    from threadpoolctl import ThreadpoolController

    for library in ThreadpoolController().lib_controllers:
        if library.filepath not in earlier:
            library.set_num_threads(usable_cores())


def usable_cores() -> int:
    from joblib import cpu_count

    return int(cpu_count())


one_core: Callable[[], Any] = _Limit()
