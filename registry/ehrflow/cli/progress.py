"""Progress bars and notices, on standard error."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress as bars

from ehrflow.cli.terminal import plain_console, text
from ehrflow_core import Progress, Topic


class RichProgress(Progress):
    """Bars in a terminal. In a log, a line for each main stage and for each tenth of it."""

    def __init__(self) -> None:
        self._console = plain_console(stderr=True)
        self._bars = bars.Progress(
            bars.SpinnerColumn(),
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._lock = threading.Lock()
        self._open = 0

    @contextmanager
    def task(self, description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        with self._lock:
            outermost, self._open = not self._open, self._open + 1
            if outermost:
                self._bars.start()
        number, done = self._bars.add_task(description, total=total), 0
        logged = outermost and self._bars.disable
        if logged:
            self._console.print(text(f"{description}..."))

        def advance(steps: int) -> None:
            nonlocal done
            self._bars.advance(number, steps)
            before, done = done, done + steps
            if logged and total and 10 * before // total < 10 * done // total and done < total:
                self._console.print(text(f"{description}: {done:,} of {total:,}"))

        try:
            yield advance
        finally:
            with self._lock:
                self._bars.remove_task(number)
                self._open -= 1
                if not self._open:
                    self.close()

    def notice(self, message: str, about: Topic = "study") -> None:
        self._console.print(text(f"Note: {message}", "yellow"), soft_wrap=True)

    def close(self) -> None:
        """Clear the bars and give the cursor back."""
        if not self._bars.disable:
            self._bars.stop()
