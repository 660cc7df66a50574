"""What surrounds every command: progress and logs on stderr, the result on stdout, and the exit code."""

import json
import logging
import signal
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import typer
from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

from boildown.core.errors import InputError, is_out_of_memory
from boildown.core.progress import Progress, clock, watch
from boildown.core.world import launched, together

_QUIET_SECONDS = 10  # Between progress lines, when stderr is not a terminal.
_OUT_OF_MEMORY = (
    "Out of memory. Close other programs, or ask for less: a lower --ipc or --size, a smaller --network, "
    "or lower settings max_examples, real_batch or width."
)


def printable(text: object) -> str:
    """Spell out control characters, so that a class or file name cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def plain_console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


class _Display(logging.Handler):
    def __init__(self, silent: bool) -> None:
        super().__init__(logging.INFO)
        self.console = plain_console(stderr=True)
        self.console.quiet = silent
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
        note = TextColumn("{task.fields[note]}", markup=False)
        self.bar = Bar(*columns, note, console=self.console, transient=True, auto_refresh=False, redirect_stdout=False)
        self.task, self.shown = self.bar.add_task("", note=""), time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "")

    def say(self, text: str, style: str = "") -> None:
        self.console.print(printable(text), style=style, soft_wrap=True)

    def show(self, progress: Progress) -> None:
        live = self.console.is_interactive
        if time.monotonic() - self.shown < (0.2 if live else _QUIET_SECONDS):
            return
        self.shown = time.monotonic()
        left = "" if progress.seconds_left is None else f", {clock(progress.seconds_left)} left"
        if live:
            self.bar.start()
            self.bar.tasks[0].total = None if progress.fraction is None else 1
            fields: dict[str, Any] = {"description": progress.stage, "note": printable(progress.note + left)}
            self.bar.update(self.task, completed=progress.fraction or 0, refresh=True, **fields)
        else:
            share = "" if progress.fraction is None else f" {progress.fraction:.0%}"
            self.say(f"{progress.stage}{share} {progress.note}{left}")


def perform(
    work: Callable[[], dict[str, Any]], show: Callable[[dict[str, Any]], None], as_json: bool, shared: bool = False
) -> dict[str, Any]:
    """Run a command's work, and print its result or its one error message.

    Under torchrun only the first process prints, and unless the work is `shared` only that one does it.
    """
    if not (leads := launched().leads) and not shared:
        raise typer.Exit
    display, logger = _Display(silent=not leads), logging.getLogger("boildown")
    logger.addHandler(display)
    logger.setLevel(logging.INFO)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with watch(display.show), together() if shared else nullcontext():
            try:
                result = work()
            finally:
                if display.bar.live.is_started:
                    display.bar.stop()
    except (InputError, OSError) as error:
        display.console.quiet = False  # The first process may not have met this error.
        display.say(f"Error: {error}", "red")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        display.console.quiet = False
        display.say(f"Error: {_OUT_OF_MEMORY}", "red")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    finally:
        logger.removeHandler(display)
        signal.signal(signal.SIGTERM, before)
    if leads and as_json:
        sys.stdout.write(json.dumps(result, allow_nan=False) + "\n")
    elif leads:
        show(result)
    return result
