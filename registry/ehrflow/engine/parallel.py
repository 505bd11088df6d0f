"""Running folds side by side, on this machine's cores or on a Dask cluster."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from attrs import evolve

from ehrflow.config.settings import Settings
from ehrflow_core import Context, EhrflowError, Notice, OptionError, Progress, Topic, one_core, usable_cores

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60


class Notices(Progress):
    """Keeps notices for the results, passes everything on, and stops threads whose study has been abandoned."""

    def __init__(self, shown: Progress | None = None) -> None:
        self.messages: dict[Notice, None] = {}
        self.abandoned = False
        self._shown = shown or Progress()
        self._lock = threading.Lock()

    @contextmanager
    def task(self, description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        with self._shown.task(description, total) as advance:

            def advance_unless_abandoned(steps: int) -> None:
                if self.abandoned:
                    raise InterruptedError("The study was stopped.")
                advance(steps)

            advance_unless_abandoned(0)
            yield advance_unless_abandoned

    def notice(self, message: str, about: Topic = "study") -> None:
        with self._lock:
            if message not in self.messages:
                self.messages[Notice(message, about)] = None
                self._shown.notice(message)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Notices, ()  # A worker on another machine gets an empty, silent one.


@contextmanager
def running(settings: Settings, progress: Progress | None) -> Iterator[Context]:
    """The context of one command, whose `progress` is a `Notices`."""
    notices = Notices(progress)
    context = Context(
        seed=settings.seed, jobs=settings.jobs or usable_cores(), device=settings.device, progress=notices
    )
    try:
        with one_core():
            if settings.device == "cuda" and not settings.scheduler:
                context.torch_device()  # Refused now, before any data is read.
            with _cluster(settings.scheduler):
                yield evolve(context, on_cluster=settings.scheduler is not None)
    except BaseException:
        notices.abandoned = True
        raise


def notices_of(context: Context) -> tuple[Notice, ...]:
    messages = context.progress.messages if isinstance(context.progress, Notices) else {}
    return tuple(message for message in list(messages) if message.about != "detail")


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise OptionError("--scheduler needs Dask. Install ehrflow with its `cluster` extra.") from None
    connect: Any = Client
    try:
        client = connect(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise OptionError(f"Cannot reach the Dask scheduler at {address}: {error}. Check --scheduler.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise OptionError(f"The scheduler at {address} has no workers. Start one with `dask worker`.") from None
        try:
            yield
        except KilledWorker:
            raise EhrflowError(
                "The cluster's workers keep dying, most likely for lack of memory. Give them more, then use --resume."
            ) from None


def side_by_side[Result](
    context: Context,
    description: str,
    function: Callable[..., Result],
    items: Sequence[Any],
    *shared: Any,
    finished: Callable[[Any, Result], None] = lambda item, result: None,
) -> list[Result]:
    """`function(*shared, item, its_context)` for each item, with the cores shared out among those that run together.

    A lone item runs here and keeps the whole context, so that its own parts spread over the cluster.
    """
    if len(items) == 1:
        finished(items[0], result := function(*shared, items[0], context))
        return [result]
    # The last items may not fill the cores, and so get more each.
    whole_waves = len(items) - len(items) % context.jobs
    shares = [
        1 if n < whole_waves or context.on_cluster else context.jobs // (len(items) - whole_waves)
        for n in range(len(items))
    ]
    calls = [(item, evolve(context, jobs=share, on_cluster=False)) for item, share in zip(items, shares, strict=True)]
    results = []
    for item, (result, notices) in zip(
        items, context.stream(description, _call, calls, function, *shared), strict=True
    ):
        for message in notices:
            context.progress.notice(message, message.about)
        finished(item, result)
        results.append(result)
    return results


def _call[Result](function: Callable[..., Result], *arguments: Any) -> tuple[Result, tuple[Notice, ...]]:
    *shared, (item, context) = arguments
    return function(*shared, item, context), notices_of(context)
