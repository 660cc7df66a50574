"""The error that users can act on."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import islice
from numbers import Integral

_SWITCHES = "boost|overwrite|growing|dry-run|held-out|zca|check|flip|soft-labels|disjoint"
_NAMED = "method|form|init|preset|protocol|device"
_OTHERS = "time|steps|test|size|ipc|bytes|epsilon|delta|network|stages|lira|lr|classes|data|memory|keep|release"
_COLUMNS = "label-column|group-column|split-column"


class InputError(ValueError):
    """Bad data or settings. The message names the cause and the remedy."""


def in_python(message: str) -> str:
    """Messages name the command's options. This gives the arguments that stand for them."""
    for option, argument in (
        (r"--flip/--no-flip", "`flip`"),
        (rf"--(no-)?({_SWITCHES})", lambda found: f"{found[2].replace('-', '_')}={not found[1]}"),
        (rf"--({_NAMED}) (?!out\b|or\b|and\b|to\b)([a-z][a-z-]*)", r'\1="\2"'),
        (r"--set (\w+)=([\w.+-]*\w)", r'set={"\1": \2}'),
        (r"--keep ([\d.]+%)", r'keep="\1"'),
        (rf"--({_OTHERS}) (DATA|\d+(?:\.\d+)?)", r"\1=\2"),
        (rf"--({_COLUMNS}) (NAME|COLUMN|'[^']*')", lambda found: f"{found[1].replace('-', '_')}={found[2]}"),
        (rf"--({_COLUMNS})", lambda found: f"`{found[1].replace('-', '_')}`"),
        (rf"--({_NAMED}|{_OTHERS})", r"`\1`"),
    ):
        message = re.sub(rf"(?<![^\s(]){option}(?![\w/-]|\.\w)", argument, message)
    return message


def is_out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch raises a plain RuntimeError, which only its text tells from others."""
    signs = ("DefaultCPUAllocator", "out of memory", "bad_alloc", "_ALLOC_FAILED")
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and any(s in str(error) for s in signs))


def choose[T](kind: str, name: str, table: Mapping[str, T]) -> T:
    """Look `name` up, or refuse with the names that exist."""
    if isinstance(name, str) and name in table:
        return table[name]
    guesses = get_close_matches(str(name), list(table), n=1)
    hint = f" Did you mean {guesses[0]!r}?" if guesses else ""
    raise InputError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(table) or '(none)'}.")


def first_few(items: Iterable[object], limit: int = 5) -> str:
    """List the first items of a possibly long collection, for a message."""
    shown = [repr(item) for item in islice(items, limit + 1)]
    return ", ".join(shown[:limit]) + (" and more" if len(shown) > limit else "")


def require_whole(name: str, value: object, at_least: int) -> int:
    """Return `value` as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < at_least:
        raise InputError(f"{name} must be a whole number of at least {at_least}, not {value!r}.")
    return int(value)
