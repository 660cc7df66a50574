"""Every release that was made with this cache, so that a run can say what its data has already paid."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.files import cache_folder, write_text
from boildown.core.guarantee import is_sound
from boildown.data.corpus import Part
from boildown.data.keeping import keep, kept
from boildown.privacy.composition import Spend, composed

_CHANCE = 4 / 2**32  # Hashes have 32 bits, so large datasets share a few by chance. This allows for four times that.
_FEW = 3


def record(name: str, privacy: Mapping[str, Any], images: Part, source: Path | None) -> None:
    folder = cache_folder("ledger")
    keep(folder / f"{name}.npy", np.unique(images.hashes.astype(np.uint32)))
    write_text(folder / f"{name}.json", json.dumps({"privacy": privacy, "source": source and str(source)}))


def spent_on(images: Part, source: Path | None) -> list[Spend]:
    """The releases of data that shares images with this, or was read from the same path, as at another size."""
    hashes, spends = np.unique(images.hashes.astype(np.uint32)), []
    for path in sorted(cache_folder("ledger").glob("*.json")):
        with suppress(OSError, ValueError, LookupError, TypeError):
            entry, theirs = json.loads(path.read_text()), kept(path.with_suffix(".npy"))
            same = source is not None and entry["source"] == str(source)
            if theirs is not None:
                expected = _CHANCE * len(hashes) * len(theirs)
                same |= np.isin(hashes, theirs).sum() > expected + min(_FEW, 100 * expected)
            if same and is_sound(entry["privacy"]):
                spends.append(Spend(entry["privacy"], [path.stem]))
    return spends


def total(images: Part, source: Path | None) -> dict[str, Any] | None:
    """Of those releases. None if there are none, or if their units differ."""
    return composed(spent_on(images, source))
