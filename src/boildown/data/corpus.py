"""A source once it has been read: memory-mapped pixels with their labels. Needs no torch."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data.arrays import with_channels


@dataclass(frozen=True)
class Part:
    """One split, or some of its rows."""

    pixels: np.ndarray  # [all rows, C, H, W], as stored
    scale: float  # The stored value that means white.
    rows: np.ndarray  # [n] into `pixels`
    labels: np.ndarray  # [n]
    hashes: np.ndarray  # [n] of each image's pixels

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, keep: np.ndarray) -> "Part":
        return replace(self, rows=self.rows[keep], labels=self.labels[keep], hashes=self.hashes[keep])

    def stored(self, index: np.ndarray, channels: int) -> np.ndarray:
        return with_channels(self.pixels[self.rows[index]], channels)

    def fingerprint(self) -> str:
        total = hashlib.sha256(f"{self.pixels.shape[1:]} {self.scale}".encode())
        total.update(self.hashes.tobytes() + self.labels.tobytes())
        return total.hexdigest()[:32]

    def relabelled(self, own: list[str], wanted: list[str], what: str) -> "Part":
        """Number the labels as `wanted` does, matching classes by name."""
        position = {name: i for i, name in enumerate(wanted)}
        unknown = [own[i] for i in np.flatnonzero(np.bincount(self.labels)) if own[i] not in position]
        if unknown:
            raise InputError(
                f"{what} has classes that are not among those trained on ({first_few(wanted)}): {first_few(unknown)}. "
                "Classes match by name: rename them, remove them, or add training images for them."
            )
        return replace(self, labels=np.array([position.get(name, -1) for name in own], np.int64)[self.labels])


@dataclass(frozen=True)
class Corpus:
    kind: str
    classes: list[str]
    parts: dict[str, Part]  # Always has train.
    pixel_range: tuple[float, float]  # (0, 1), unless float input was normalised in some other way.
    skipped: dict[str, int] = field(default_factory=dict)
    thresholds: list[int] | None = None  # How the test split was held out, if it was.
    rescaled: bool = False  # Whether the images were scaled to the default size.
    resized_from: str | None = None  # Such as "500x375" or "mixed sizes".
    notes: list[str] = field(default_factory=list)  # Sentences on what the reader left out or assumed.

    @property
    def shape(self) -> tuple[int, int, int]:
        _, channels, height, width = self.parts["train"].pixels.shape
        return channels, height, width

    @property
    def test(self) -> Part | None:
        return self.parts.get("test") or self.parts.get("val")

    def counts(self, split: str) -> list[int]:
        return np.bincount(self.parts[split].labels, minlength=len(self.classes)).tolist()

    @staticmethod
    def open(folder: Path) -> "Corpus":
        """Map what `ingest` wrote."""
        index: dict[str, Any] = json.loads((folder / "index.json").read_text())
        parts = {}
        for split, about in index["parts"].items():
            pixels = np.memmap(folder / f"{split}.pixels", about["dtype"], "r", shape=tuple(about["shape"]))
            labels, hashes = np.load(folder / f"{split}.npy")
            parts[split] = Part(np.asarray(pixels), about["scale"], np.arange(len(labels)), labels, hashes)
        told = {key: index[key] for key in ("skipped", "rescaled", "resized_from", "notes") if key in index}
        return Corpus(index["kind"], index["classes"], parts, tuple(index["pixel_range"]), **told)
