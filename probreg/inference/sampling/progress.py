"""A progress bar that appears only for a long run, and only where someone is watching."""

import time

from rich.console import Console
from rich.progress import Progress

_QUIET_SECONDS = 1.0


class ProgressBar:
    """`show` is True, False, or None for a long run in a terminal or a notebook."""

    def __init__(self, show: bool | None) -> None:
        console = Console(stderr=True)
        is_watched = console.is_jupyter or console.file.isatty()
        self._is_on = is_watched if show is None else show
        self._due = time.monotonic() + (0 if show else _QUIET_SECONDS)
        self._bar = Progress(console=console, transient=not show, redirect_stdout=False)
        self._task = self._bar.add_task("")

    def stage(self, name: str, total: int | None = None) -> None:
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(name, total=total)

    def tick(self) -> None:
        if self._is_on:
            self._bar.advance(self._task)
            if not self._bar.live.is_started and time.monotonic() >= self._due:
                self._bar.start()

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
