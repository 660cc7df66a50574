"""A set has one scale, which is its source's. Later images are brought to it, or refused.

An image is judged by its own values and the set's, never by the images that come with it.
"""

from dataclasses import dataclass, replace

import numpy as np

from boildown.core.errors import InputError
from boildown.data.corpus import Corpus, Part
from boildown.data.scale import ALIKE, FEW, most_strays, sample_of, usual_range

Range = tuple[float, float]
_SAMPLE_VALUES = 1 << 22
_UNIT = ((0.0, 1.0),)
_REMEDY = "Prepare later images as the set's were: with the same transform, and the same bit depth."


@dataclass(frozen=True)
class SourceScale:
    """How a source's stored values became a set's pixels. The default is that of ordinary pictures."""

    white: float = 255.0  # The stored value that reads as 1.
    # Where an 8-bit picture's black and white fall, for each channel or for all. None if the source does not show it.
    ends: tuple[Range, ...] | None = _UNIT

    @staticmethod
    def of(part: Part, pixel_range: Range) -> SourceScale:
        deep_and_dim = part.scale > 255 and pixel_range[1] < 0.5
        if _within_unit(pixel_range) and not deep_and_dim:
            return SourceScale(part.scale)
        sample = sample_of(part.pixels, max(1, _SAMPLE_VALUES // part.pixels[0].size))
        channels = [np.unique(sample[:, channel]).astype(float) / part.scale for channel in range(sample.shape[1])]
        # A channel of 256 even steps came from 8 bits, so its ends are black and white.
        if all(len(own) > 2 and _are_levels(255 * (own - own[0]) / (own[-1] - own[0])) for own in channels):
            return SourceScale(part.scale, tuple((float(own[0]), float(own[-1])) for own in channels))
        return SourceScale(part.scale, None)

    @staticmethod
    def inferred(pixel_range: Range) -> SourceScale:
        """What a range alone shows. One that ends under a half may be that of 12-bit scans, or of dark pictures."""
        if not _within_unit(pixel_range):
            return SourceScale(1.0, None)
        return SourceScale(65535.0 if pixel_range[1] < 0.5 else 255.0)

    @property
    def ordinary(self) -> bool:
        """Whether black is 0 and white is 1."""
        return self.ends == _UNIT

    def as_prepared(self, image: np.ndarray) -> np.ndarray:
        """Floats that are an 8-bit picture over 255 have not been normalised, so they become that picture again."""
        unit = image.dtype.kind == "f" and image.size and image.min() >= 0 and image.max() <= 1
        if unit and not self.ordinary and _are_levels(255 * np.unique(image).astype(float)):
            return (255 * image).round().astype(np.uint8)
        return image

    def applied(self, pixels: np.ndarray, pixel_range: Range, name: str) -> np.ndarray:
        """One [C, H, W] image on this scale, as float32. A few stray values are clipped, as they are in reading."""
        if pixels.dtype == np.uint8 and self.ends and not self.ordinary:
            black, white = np.array(self.ends, np.float32).T[..., None, None]
            return black + (white - black) * (pixels / np.float32(255))
        divisor = self._divisor(pixels.dtype, (float(pixels.min()), float(pixels.max())), pixel_range)
        if divisor is None and pixels.size > 2 * (strays := most_strays(pixels.size)):
            rest = np.sort(pixels, axis=None)[strays:-strays]
            divisor = self._divisor(pixels.dtype, (float(rest[0]), float(rest[-1])), pixel_range)
        if divisor is None:
            raise self._refusal(name, (float(pixels.min()), float(pixels.max())), pixel_range)
        return (pixels.astype(np.float32) / np.float32(divisor)).clip(*self._reach(pixel_range))

    def applied_to_data(self, corpus: Corpus, pixel_range: Range) -> Corpus:
        """A whole dataset on this scale. Its range is widened to hold the set's."""
        train = corpus.parts["train"]
        found = usual_range(train.pixels)
        if (divisor := self._divisor(train.pixels.dtype, found, pixel_range)) is None:
            raise self._refusal("The data", found, pixel_range)
        factor = divisor / train.scale
        parts = {split: replace(part, scale=part.scale * factor) for split, part in corpus.parts.items()}
        own = corpus.pixel_range if factor == 1 else (min(0.0, found[0] / divisor), found[1] / divisor)
        # A few images may all be dark, or all bright.
        if len(train.pixels) >= FEW and not alike((self, pixel_range), (SourceScale.of(parts["train"], own), own)):
            raise self._refusal("The data", found, pixel_range)
        return replace(corpus, parts=parts, pixel_range=(min(own[0], pixel_range[0]), max(own[1], pixel_range[1])))

    def _divisor(self, dtype: np.dtype, found: Range, pixel_range: Range) -> float | None:
        """What brings stored values that span `found` within reach of the set's."""
        if dtype == np.uint8:
            divisors = [255.0] if self.ordinary or self.white == 255 else []
        elif dtype == np.uint16:
            divisors = [65535.0 if self.ordinary else self.white]
        else:
            divisors = [1.0, 255.0, 65535.0] if self.ordinary else [1.0, self.white]
        least, most = self._reach(pixel_range)
        for divisor in divisors:
            low, high = found[0] / divisor, found[1] / divisor
            # A depth that the source did not have must show itself: 12 bits of 16 would read as black.
            unproven = dtype != np.uint8 and divisor not in (1, self.white) and 0 < high < pixel_range[1] / 16
            counts_levels = divisor == 1 or not _signed((low, high))
            if least <= low and high <= most and counts_levels and not unproven:
                return divisor
        return None

    def _reach(self, pixel_range: Range) -> Range:
        """The values that a later image may have. Ordinary pictures may be brighter or darker than all of the set's."""
        low, high = pixel_range
        if self.ordinary and self.white <= 255 and high >= 1 / 8:
            low, high = min(0.0, low), max(1.0, high)
        return low - (high - low) / 2, high + (high - low) / 2

    def _refusal(self, name: str, found: Range, pixel_range: Range) -> InputError:
        return InputError(
            f"{name} has pixel values from {found[0]:.4g} to {found[1]:.4g}, which is not the set's scale: it was made "
            f"from {self.in_words(pixel_range)}. {_REMEDY}"
        )

    def in_words(self, pixel_range: Range) -> str:
        if self.ordinary and pixel_range == (0, 1):
            return "ordinary pictures"
        return f"values from {pixel_range[0] * self.white:.4g} to {pixel_range[1] * self.white:.4g}"


def alike(first: tuple[SourceScale, Range], second: tuple[SourceScale, Range]) -> bool:
    """Whether a pixel means the same in two sources, each given with its range."""
    (one, (low, high)), (other, (other_low, other_high)) = first, second
    if one.ends and other.ends:
        same = np.allclose(one.ends, other.ends, rtol=0, atol=0.02 * (high - low))
    else:
        same = one.white == other.white
    overlap = low < other_high and other_low < high
    spans = overlap and 1 / ALIKE < (high - low) / (other_high - other_low) < ALIKE
    return same and spans and _signed((low, high)) == _signed((other_low, other_high))


def _signed(pixel_range: Range) -> bool:
    """Normalised pixels lie well on both sides of zero, and plain ones do not."""
    return pixel_range[0] < -pixel_range[1] / 4


def _within_unit(pixel_range: Range) -> bool:
    """Resampling may overshoot a little."""
    return not _signed(pixel_range) and pixel_range[1] <= 1.5


def _are_levels(values: np.ndarray) -> bool:
    """Whether sorted values are whole numbers that no coarser step would give."""
    whole = values.round()
    return bool(np.abs(values - whole).max() < 0.01 and np.gcd.reduce(np.diff(whole).astype(int)) == 1)
