"""Progress and messages for a person who is watching, at a terminal or in a notebook."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps

from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TextColumn
from rich.progress import Progress as Bar

from boildown.core.errors import InputError, in_python
from boildown.core.progress import Progress, clock, watch
from boildown.core.world import launched

_LINE_SECONDS = 10  # Between progress lines in a log.
_inside: ContextVar[bool] = ContextVar("inside", default=False)  # A command or a public function is at work.
_quiet: ContextVar[bool] = ContextVar("quiet", default=False)


def printable(text: object) -> str:
    """Spell out control characters, so that a class or file name cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def plain_console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, force_jupyter=False)


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules


class Display(logging.Handler):
    def __init__(self, silent: bool = False, wording: Callable[[str], str] = str, notebook: bool = False) -> None:
        super().__init__(logging.INFO)
        self.console, self.wording, self.notebook = plain_console(stderr=not notebook), wording, notebook
        self.console.quiet = silent
        columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()
        note = TextColumn("{task.fields[note]}", markup=False)
        self.bar = Bar(*columns, note, console=self.console, transient=True, auto_refresh=False, redirect_stdout=False)
        self.task, self.shown, self.line = self.bar.add_task("", note=""), time.monotonic(), ""

    @contextmanager
    def showing(self, messages: bool = True) -> Iterator[None]:
        logger = logging.getLogger("boildown")
        level = logger.level
        if messages:
            logger.addHandler(self)
            logger.setLevel(logging.INFO)
        try:
            with watch(self.show):
                yield
        finally:
            if self.bar.live.is_started:
                self.bar.stop()
            self._overwrite("")
            logger.removeHandler(self)
            logger.setLevel(level)

    def emit(self, record: logging.LogRecord) -> None:
        self.say(self.wording(record.getMessage()), "yellow" if record.levelno >= logging.WARNING else "")

    def say(self, text: str, style: str = "") -> None:
        self._overwrite("")
        self.console.print(printable(text), style=style, soft_wrap=True)

    def show(self, progress: Progress) -> None:
        live = self.notebook or self.console.is_interactive
        if time.monotonic() - self.shown < (0.2 if live else _LINE_SECONDS):
            return
        self.shown = time.monotonic()
        left = "" if progress.seconds_left is None else f", {clock(progress.seconds_left)} left"
        share = "" if progress.fraction is None else f" {progress.fraction:.0%}"
        if self.notebook:
            self._overwrite(printable(f"{progress.stage}{share} {progress.note}{left}"))
        elif live:
            self.bar.start()
            self.bar.tasks[0].total = None if progress.fraction is None else 1
            note, done = printable(progress.note + left), progress.fraction or 0
            self.bar.update(self.task, completed=done, refresh=True, description=progress.stage, note=note)
        else:
            self.say(f"{progress.stage}{share} {progress.note}{left}")

    def _overwrite(self, line: str) -> None:
        """A notebook cannot move the cursor, but it does go back to the start of a line."""
        if line or self.line:
            print(f"\r{line:{len(self.line)}}", end="" if line else "\r", file=self.console.file, flush=True)
        self.line = line


@contextmanager
def _set(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


@contextmanager
def quiet() -> Iterator[None]:
    """Show no progress and no verdict inside the block. Warnings still go to `logging`."""
    with _set(_quiet):
        yield


@contextmanager
def as_command() -> Iterator[None]:
    """The command shows its own progress, and its messages name its own options."""
    with _set(_inside):
        yield


@contextmanager
def _usual_torch() -> Iterator[None]:
    """Turn gradients on and autocast off, whatever block the caller is in. One without torch is in none."""
    with ExitStack() as modes:
        if torch := sys.modules.get("torch"):
            modes.enter_context(torch.inference_mode(False))
            modes.enter_context(torch.enable_grad())
            for device in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
                modes.enter_context(torch.autocast(device, enabled=False))
        yield


def public[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """For what users call from Python: show its work to whoever is watching, and name arguments in its errors."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        if _inside.get():
            return function(*arguments, **options)
        watched = not _quiet.get() and launched().leads and (_in_notebook() or (sys.stderr and sys.stderr.isatty()))
        display = Display(wording=in_python, notebook=_in_notebook()) if watched else None
        own_logging = logging.getLogger("boildown").hasHandlers()
        try:
            showing = display.showing(messages=not own_logging) if display else nullcontext()
            with _set(_inside), _usual_torch(), showing:
                result = function(*arguments, **options)
        except InputError as error:
            error.args = (in_python(str(error)),)
            raise
        if display and (verdict := _verdict(result)):
            display.say(verdict)
        return result

    return call


def _verdict(result: object) -> str | None:
    """A set has its summary's, or else its check's."""
    found = getattr(result, "summary", result)
    return found.get("verdict") or _verdict(found.get("check")) if isinstance(found, dict) else None
