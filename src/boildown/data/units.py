"""The data as a private run needs it: adding or removing one unit changes nothing about any other.

A unit is a group that the user named, or else one image. Look-alikes are not joined, as one image can link two groups.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from boildown.core.errors import InputError
from boildown.data.corpus import Corpus, Part
from boildown.data.holdout import SHARE, lots, rejoin
from boildown.data.scale import STRAYS_NOTE
from boildown.data.sizes import Size
from boildown.data.source import open_source
from boildown.data.spool import image_hash


def open_private(
    source: Any, size: Size | None, test: Any = None, lone_class: bool = False, photo_size: Size | None = None
) -> Corpus:
    """Like `open_source`, but one unit more or less changes no other unit's pixels, label or side of the split."""
    corpus = open_source(source, size, test, lone_class, photo_size)
    refuse_fitted_scale(corpus)
    return held_out_by_unit(corpus)


def units_of(part: Part) -> np.ndarray:
    """[n]: each image's unit, numbered from 0."""
    named = part.shelf.named[part.rows]
    return np.unique(np.where(named >= 0, named, -1 - np.arange(len(part))), return_inverse=True)[1]


def unit_name(corpus: Corpus) -> str:
    return "group" if (corpus.parts["train"].shelf.named >= 0).any() else "image"


def refuse_fitted_scale(corpus: Corpus) -> None:
    """The reader fits a scale to unusual pixel values, and then one image can change all the others."""
    train = corpus.parts["train"]
    strays = any(note.startswith(STRAYS_NOTE.format("train")) for note in corpus.notes)
    if strays or corpus.pixel_range != (0, 1) or (train.pixels.dtype.kind == "f" and train.scale != 1):
        raise InputError(
            "The scale of these pixel values had to be found from the images, which a private run may not do. "
            "Give 8-bit or 16-bit images that use their range, or floats from 0 to 1. Scale and clip them with "
            "constants, such as the scanner's bit depth, and not with the data's own statistics."
        )


def held_out_by_unit(corpus: Corpus) -> Corpus:
    """Redo a hold-out so that each unit's side depends on its own pixels alone. A source's own split is kept.

    The ordinary hold-out fills a quota, so one more image can move others across. The thresholds here say nothing.
    """
    if corpus.thresholds is None:
        return corpus
    whole = rejoin(corpus).parts["train"]
    units = units_of(whole)
    held = (lots(units, _eight_bit_hashes(whole)) < -np.log1p(-SHARE))[units]
    parts = {"train": whole.subset(~held), "test": whole.subset(held)}
    return replace(corpus, parts=parts, thresholds=[0] * len(corpus.classes))


def without_lookalikes(corpus: Corpus) -> Corpus:
    """For scores after `held_out_by_unit`: leave out of the test split what is the same picture as a training image."""
    if corpus.thresholds is None:
        return corpus
    train, test = corpus.parts["train"], corpus.parts["test"]
    return replace(corpus, parts={"train": train, "test": test.subset(~test.also_in(train))})


def _eight_bit_hashes(part: Part) -> np.ndarray:
    """One deep image makes the reader widen all the rest, which changes their stored hashes."""
    if part.pixels.dtype == np.uint8:
        return part.hashes
    levels = (np.rint(part.pixels[row] * (255 / part.scale)).astype(np.uint8) for row in part.rows)
    return np.array([image_hash(image) for image in levels], np.int64)
