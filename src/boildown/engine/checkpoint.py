"""Keep a run's state beside its output, so that the same command carries on."""

import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from torch import nn

from boildown.core import tensorfile
from boildown.core.errors import InputError
from boildown.core.files import remove_leftovers
from boildown.core.world import ALONE, World

_VERSION = 3
RELEASE = "release"  # The kind of file in which a private run keeps its noisy statistics.


class Checkpoint:
    def __init__(self, output: Path, identity: Mapping[str, Any], kind: str = "checkpoint") -> None:
        """`identity` holds everything that must not change between two sittings of one run."""
        self.path, self.identity, self.kind = path_for(output, kind), identity, kind

    def restore(self, state: nn.Module, world: World = ALONE) -> float:
        """Load the saved state if there is one, and return how far through its schedule it was."""
        if saved := world.lead(self.read):
            state.load_state_dict(saved["state"])
        return saved["progress"] if saved else 0.0

    def read(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        restart = f"Delete {self.path} to start again."
        try:
            saved = tensorfile.read(self.path, self.kind, _VERSION)
        except InputError as error:
            raise InputError(f"The {self.kind} is damaged, or from another version. {restart}") from error
        before = saved["identity"]
        changed = [
            f"the {name}"
            if name in ("data", "memory", "preparation")
            else f"{name} (was {before.get(name)!r}, now {self.identity.get(name)!r})"
            for name in {**before, **self.identity}
            if before.get(name) != self.identity.get(name)
        ]
        if changed:
            raise InputError(
                f"An unfinished run at this output differs in {', '.join(changed[:6])}. "
                f"Repeat its command to finish it. {restart[:-1]}, or choose another output."
            )
        return saved

    def save(self, state: nn.Module, progress: float) -> None:
        self.write({"progress": progress, "state": state.state_dict()})

    def write(self, content: Mapping[str, Any]) -> None:
        with resumable():
            tensorfile.write(self.path, self.kind, _VERSION, {**content, "identity": self.identity})


@contextmanager
def resumable() -> Iterator[None]:
    """Say, when a write fails, that the run is not lost."""
    try:
        yield
    except OSError as error:
        raise OSError(f"{error}. If the disk is full, free some space. The same command then carries on.") from error


def path_for(output: Path, kind: str = "checkpoint") -> Path:
    return output.with_name(f"{output.name}.{kind}")


def forget(output: Path) -> None:
    """Remove what a finished run kept for resuming."""
    for path in (path_for(output), path_for(output, RELEASE)):
        path.unlink(missing_ok=True)


def refuse_unfinished(output: Path) -> None:
    """For a run that keeps no checkpoint: any at its output is another run's."""
    if (path := path_for(output)).exists():
        raise InputError(
            f"An unfinished run is at this output. Repeat its command to finish it. Delete {path} to give it up, "
            "or choose another output."
        )


@contextmanager
def sole_writer(output: Path) -> Iterator[None]:
    """Refuse a second run aimed at the same output, and clear what a killed one left half written."""
    path = output.with_name(f".{output.name}.lock")
    lock = FileLock(path, timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"Another run is writing {output}. Wait for it, or choose another output.") from error
    try:
        remove_leftovers(output)
        remove_leftovers(path_for(output))
        remove_leftovers(path_for(output, RELEASE))
        yield
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


@contextmanager
def deferred_stop() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C or SIGTERM into a flag, so that the step can end first. A second stops at once."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield asked
        return

    def handle(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
