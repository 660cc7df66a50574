"""A release with the public facts about it, and its file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from boildown.core import tensorfile
from boildown.core.errors import InputError
from boildown.core.guarantee import is_sound
from boildown.data.limits import MAX_SIDE
from boildown.privacy.composition import Spend
from boildown.privacy.releases import Release

_KIND, _VERSION = "noisy release", 1


@dataclass(frozen=True)
class Released:
    """All that a private run knows of its data."""

    name: str  # Random. It stands for the data's fingerprint, and only the owner's cache can resolve it.
    privacy: dict[str, Any]
    classes: list[str]
    shape: list[int]
    backbones: str | None
    held_out: bool  # Whether a fifth of the units was kept out of it.
    release: Release

    @property
    def spend(self) -> Spend:
        return Spend(self.privacy, [self.name])

    def save(self, path: Path) -> None:
        tensorfile.write(path, _KIND, _VERSION, vars(self))

    @staticmethod
    def load(path: Path) -> Released:
        content = tensorfile.read(path, _KIND, _VERSION)
        try:
            if (released := Released(**content))._is_sound():
                return released
        except LookupError, TypeError, AttributeError, ValueError:
            pass
        raise InputError(f"{path} is not a whole release. Use a file that --release wrote.")

    def _is_sound(self) -> bool:
        channels, *sides = self.shape
        means = [self.release["means"]] if self.backbones else [view["means"] for view in self.release["probes"]]
        return (
            is_sound(self.privacy)
            and all(isinstance(text, str) for text in (self.name, *self.classes))
            and channels in (1, 3)
            and len(sides) == 2
            and all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in sides)
            and bool(means)
            and all(
                len(rows) == len(self.classes) and rows.isfinite().all() for rows in (self.release["counts"], *means)
            )
        )


def require_alike(releases: Sequence[Released]) -> None:
    """Releases are added class by class, and value by value."""
    facts: dict[str, list[object]] = {
        "classes or their order": [tuple(one.classes) for one in releases],
        "image size": [tuple(one.shape) for one in releases],
        "protocol or pretrained models": [one.backbones for one in releases],
        "unit": [one.privacy["unit"] for one in releases],
    }
    for what, values in facts.items():
        if len(set(values)) > 1:
            raise InputError(
                f"These releases differ in their {what}, so they cannot be added. Make a set from each, and join "
                "those with merge."
            )
    if len({one.name for one in releases}) < len(releases):
        raise InputError("One release is given twice. Name each once.")
