"""Read the options that users type. Needs no torch."""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from boildown.core.errors import InputError
from boildown.core.files import PathLike

Overrides = Mapping[str, Any] | Iterable[str] | None
_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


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
