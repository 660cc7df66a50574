"""Frozen settings whose default, help text and limits are written once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from boildown.core.errors import InputError, choose

_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


def setting[T](
    default: T,
    description: str,
    *,
    at_least: float = -math.inf,
    at_most: float = math.inf,
    choices: tuple[str, ...] = (),
) -> T:
    """Declare a field of a `Settings` class. Its type is that of `default`."""
    rules = {"help": description, "at_least": at_least, "at_most": at_most, "choices": choices}
    return field(default=default, metadata=rules)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Plain data, checked on construction. Text such as `"0.1"` or `"true"` is converted."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value = _convert(spec.name, getattr(self, spec.name), type(spec.default))
            _check(spec.name, value, spec.metadata)
            object.__setattr__(self, spec.name, value)

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with `changes`, all of which must be fields of this class."""
        for key in changes:
            choose("setting", key, self.values())
        return replace(self, **changes)

    def values(self) -> dict[str, Any]:
        return {spec.name: getattr(self, spec.name) for spec in fields(self)}

    def unused(self) -> dict[str, str]:
        """The settings that the values of others leave without effect, each with the reason."""
        return {}

    def own(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `changes` that belong to this class."""
        return {key: changes[key] for key in self.values() if key in changes}


def _convert(name: str, value: Any, kind: type) -> Any:
    text = str(value).strip()
    if kind is str and isinstance(value, str):
        return text
    if kind is bool and text.lower() in _TRUTH:
        return _TRUTH[text.lower()]
    if kind in (int, float):
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if math.isfinite(number) and kind(number) == number:
            return kind(number)
    raise InputError(f"The setting {name} must be {_KINDS[kind]}, not {value!r}.")


def _check(name: str, value: Any, rules: Mapping[str, Any]) -> None:
    if isinstance(value, str):
        if rules.get("choices") and value not in rules["choices"]:
            raise InputError(f"The setting {name} must be one of {', '.join(rules['choices'])}, not {value!r}.")
    elif value < rules.get("at_least", value):
        raise InputError(f"The setting {name} must be at least {rules['at_least']:g}, not {value!r}.")
    elif value > rules.get("at_most", value):
        raise InputError(f"The setting {name} must be at most {rules['at_most']:g}, not {value!r}.")
