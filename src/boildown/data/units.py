"""The data as a private run needs it: adding or removing one unit changes nothing about any other.

A unit is a group that the user named, or else one image with the repeats of its row. Look-alikes are not joined, as one
image can link two groups.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from boildown.core.errors import InputError
from boildown.data.corpus import Corpus, Part
from boildown.data.holdout import SHARE, lots, rejoin
from boildown.data.sizes import Size
from boildown.data.source import open_whole
from boildown.data.spool import image_hash
from boildown.data.stability import unit_numbers


def open_private(
    source: Any,
    size: Size | None,
    test: Any = None,
    lone_class: bool = False,
    photo_size: Size | None = None,
    hold_out: bool = True,
) -> Corpus:
    """Like `open_source`, but one unit more or less changes nothing about any other, nor the classes or the shape.

    Data for which that cannot be shown is refused. Declared classes are kept even if they have no images.
    Without `hold_out`, every image of a source that has no test split is for training.
    """
    corpus = open_whole(source, size, test, lone_class, photo_size, keep_empty=True)
    if corpus.unstable:
        raise InputError(f"In a private run, no image may change how the others are read. {corpus.unstable[0]}")
    corpus = as_eight_bit(corpus)
    return _split_by_unit(corpus) if len(corpus.parts) == 1 and hold_out else held_out_by_unit(corpus)


def as_eight_bit(corpus: Corpus) -> Corpus:
    """Make 255 white where a wider type holds the levels 0 to 255, whatever scale was found for them."""
    if not corpus.eight_bit:
        return corpus
    factor = 255 / corpus.parts["train"].scale
    parts = {split: replace(part, scale=part.scale * factor) for split, part in corpus.parts.items()}
    return replace(corpus, parts=parts, pixel_range=(0.0, 1.0))


def units_of(part: Part) -> np.ndarray:
    """[n]: each image's unit, numbered from 0."""
    return unit_numbers(part.shelf.named[part.rows], part.originals())


def unit_name(corpus: Corpus) -> str:
    return "group" if (corpus.parts["train"].shelf.named >= 0).any() else "image"


def held_out_by_unit(corpus: Corpus) -> Corpus:
    """Redo a hold-out so that each unit's side depends on its own pixels alone. A source's own split is kept.

    The ordinary hold-out fills a quota, so one more image can move others across. The thresholds here say nothing.
    """
    return corpus if corpus.thresholds is None else _split_by_unit(rejoin(corpus))


def _split_by_unit(corpus: Corpus) -> Corpus:
    whole = corpus.parts["train"]
    units = units_of(whole)
    held = (lots(units, _eight_bit_hashes(whole, corpus.eight_bit)) < -np.log1p(-SHARE))[units]
    parts = {"train": whole.subset(~held), "test": whole.subset(held)}
    return replace(corpus, parts=parts, thresholds=[0] * len(corpus.classes))


def without_lookalikes(corpus: Corpus) -> Corpus:
    """For scores after `held_out_by_unit`: leave out of the test split what is the same picture as a training image."""
    if corpus.thresholds is None:
        return corpus
    train, test = corpus.parts["train"], corpus.parts["test"]
    return replace(corpus, parts={"train": train, "test": test.subset(~test.also_in(train))})


def _eight_bit_hashes(part: Part, eight_bit: bool) -> np.ndarray:
    """One deep image makes the reader widen all the rest, which changes their stored hashes."""
    if part.pixels.dtype == np.uint8:
        return part.hashes
    factor = 1 if eight_bit else 255 / part.scale
    levels = (np.rint(part.pixels[row] * factor).astype(np.uint8) for row in part.rows)
    return np.array([image_hash(image) for image in levels], np.int64)
