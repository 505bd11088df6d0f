"""How a run is carried out, as opposed to what it computes."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal

import numpy as np
from attrs import field, frozen

from ehrflow_core.cores import one_core
from ehrflow_core.errors import OptionError

type Device = Literal["auto", "cpu", "cuda"]
type Topic = Literal["data", "study", "model", "validity", "detail"]


class Notice(str):
    """A message, and what it is `about`. One about validity must be read along with any figure.

    A detail is shown and not kept, since it may hold small counts and the results have it as data.
    """

    about: Topic

    def __new__(cls, text: str, about: Topic = "study") -> Notice:
        notice = super().__new__(cls, text)
        notice.about = about
        return notice


class Progress:
    """Where plugins report. This base class is silent; the CLI draws bars."""

    @contextmanager
    def task(self, description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        """Yield a function to call with the number of steps just finished."""
        yield lambda steps: None

    def notice(self, message: str, about: Topic = "study") -> None:
        """Tell the user of a decision taken for them. Repeats are shown once."""


@frozen(kw_only=True)
class Context:
    """Seed, parallelism, device and progress.

    Folds run in threads, with BLAS, OpenMP and torch held to one thread each, so that `jobs` never changes a result.
    A plugin draws random numbers from `rng`, never from global state, and uses more cores through `map` or `threads`.
    """

    seed: int = 0
    jobs: int = 1
    device: Device = "cpu"
    progress: Progress = field(factory=Progress)
    on_cluster: bool = False

    def rng(self, *purpose: str | int) -> np.random.Generator:
        """A generator that depends on the seed and the purpose alone."""
        return np.random.default_rng([self.seed, *(zlib.crc32(str(part).encode()) for part in purpose)])

    def draw_seed(self, *purpose: str | int) -> int:
        """A seed for a library that takes a number instead of a generator."""
        return int(self.rng(*purpose).integers(2**31 - 1))

    def torch_device(self) -> str:
        """Resolve `device`. "auto" is the CPU, as the code for CUDA has not been run on a GPU."""
        if self.device != "cuda":
            return "cpu"
        import torch

        if not torch.cuda.is_available():
            raise OptionError("--device cuda was given, but torch finds no GPU. Use --device cpu or a CUDA build.")
        return "cuda"

    def threads[Item, Result](self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """`function(item)` for each item, in order, on up to `jobs` threads of this machine."""
        from joblib import Parallel, delayed

        calls = (delayed(_on_one_core)(function, item) for item in items)
        with one_core():
            return list(Parallel(n_jobs=self.jobs, backend="threading")(calls))

    def map[Result](
        self, description: str, function: Callable[..., Result], items: Sequence[Any], *shared: Any
    ) -> list[Result]:
        """`function(*shared, item)` for each item, in order, with progress; on the cluster if there is one.

        Pass large inputs as `shared`, not in a closure: each is then sent to the cluster once.
        """
        return list(self.stream(description, function, items, *shared))

    def stream[Result](
        self, description: str, function: Callable[..., Result], items: Sequence[Any], *shared: Any
    ) -> Iterator[Result]:
        """Like `map`, but yields each result as soon as those before it are done."""
        from joblib import Parallel, delayed, parallel_config

        bundle = _Shared(shared)
        here = {"backend": "threading", "n_jobs": self.jobs}
        backend = {"backend": "dask", "n_jobs": -1, "scatter": [bundle]} if self.on_cluster else here
        with one_core(), parallel_config(**backend), self.progress.task(description, len(items)) as advance:
            results = Parallel(return_as="generator")(delayed(_call)(function, bundle, item) for item in items)
            try:
                for result in results:
                    advance(1)
                    yield result
            except BaseException as stop:
                # Closed instead, joblib would warn about the work that it drops.
                with suppress(InterruptedError):
                    results.throw(InterruptedError(stop))
                raise


@frozen(eq=False)
class _Shared:
    values: tuple[Any, ...]


def _call[Result](function: Callable[..., Result], shared: _Shared, item: Any) -> Result:
    return _on_one_core(function, *shared.values, item)


def _on_one_core[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    with one_core():
        return function(*arguments)
