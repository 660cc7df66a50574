"""Read the options that users type. Needs no torch."""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

from boildown.core.errors import InputError, require_whole
from boildown.core.files import PathLike

Overrides = Mapping[str, Any] | Iterable[str] | None
_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_BYTE_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30}
DEFAULT_IPC = 10


def parse_time(time: float | str | None) -> float | None:
    """Return seconds from `90`, `"90s"`, `"5m"`, `"2h"` or `"1h30m"`."""
    if time is None:
        return None
    piece = r"\s*(\d+\.?\d*|\.\d+)\s*(sec|min|s|m|h|$)"
    text, seconds = str(time).strip().lower(), math.nan
    if re.fullmatch(f"(?:{piece})+", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(piece, text))
    if not 0 < seconds < math.inf:
        raise InputError(f"Cannot use the time {time!r}. Give a positive one, such as 90, 90s, 5m or 2h.")
    return seconds


def parse_share(share: float | str) -> float:
    """Return a fraction from `0.95`, `"95%"` or `95`."""
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(%?)", str(share).strip())
    number = float(found[1]) if found else math.nan
    fraction = number / 100 if found and (found[2] or number > 1) else number
    if not 0 < fraction <= 1:
        raise InputError(f"Cannot keep {share!r} of the accuracy. Give a share of up to 100%, such as 95% or 0.95.")
    return fraction


def parse_budget(ipc: int | None, size: int | str | None) -> tuple[int | None, int | None]:
    """Return the images for each class, and the bytes from `40000`, `"40kB"`, `"1.5 MB"` or `"64KiB"`, if given."""
    if size is None:
        return None if ipc is None else require_whole("ipc", ipc, 1), None
    if ipc is not None:
        raise InputError("--ipc and --bytes both set the budget. Give one of them.")
    found = re.fullmatch(r"(\d{1,15}\.?\d{0,15}|\.\d{1,15})\s*([kmg]i?|)(?:b|bytes)?", str(size).strip().lower())
    if not found or (count := math.floor(Fraction(found[1]) * _BYTE_UNITS[found[2]])) < 1:
        raise InputError(f"Cannot use the size {size!r}. Give a positive one, such as 40000, 120kB or 1.5MB.")
    return 1, count


def budget_name(ipc: int, size: str | None) -> str:
    """For a file's name: `ipc10` or `120kB`."""
    return f"ipc{ipc}" if size is None else re.sub(r"[^\w.]", "", size)


def gather_overrides(config: PathLike | None, pairs: Overrides, **options: Any) -> dict[str, Any]:
    """Join settings from a TOML file, `--set` pairs and options of their own, the later winning."""
    overrides = {} if config is None else _read_config(Path(config).expanduser())
    if isinstance(pairs, Mapping):
        overrides |= pairs
    else:
        for pair in [pairs] if isinstance(pairs, str) else pairs or ():
            key, equals, value = pair.partition("=")
            if not equals:
                raise InputError(f"Cannot read the setting {pair!r}. Write it as KEY=VALUE, as in image_lr=0.01.")
            overrides[key] = value
    tidy = {key.strip().replace("-", "_"): value for key, value in overrides.items()}
    return tidy | {name: value for name, value in options.items() if value is not None}


def _read_config(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Give a UTF-8 TOML file of lines like image_lr = 0.01."
        ) from error
    flat: dict[str, Any] = {}
    for key, value in content.items():  # Tables only group the settings.
        for name, item in value.items() if isinstance(value, dict) else [(key, value)]:
            if name in flat:
                raise InputError(f"{path} sets {name} twice. Keep one.")
            flat[name] = item
    return flat
