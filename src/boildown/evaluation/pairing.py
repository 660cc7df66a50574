"""Pair a set with data to score it on, keeping its own training images out of the test split."""

import logging
from dataclasses import replace
from typing import Any

from boildown.core.errors import InputError
from boildown.data.corpus import Corpus
from boildown.data.dataset import Data
from boildown.data.holdout import hold_out, rejoin
from boildown.data.source import open_source
from boildown.sets.distilled import DistilledSet

log = logging.getLogger(__name__)


def data_for(small: DistilledSet, source: Any, test: Any = None) -> Data:
    """Read `source` at the set's size, with the set's class numbers and the set's hold-out."""
    corpus = open_source(source, small.shape[1:], test)
    if corpus.shape != small.shape:
        raise InputError(
            f"The set's images have shape {list(small.shape)}, but the data's have {list(corpus.shape)}. "
            "Evaluate on the data that the set was made from."
        )
    own_marks = {part.fingerprint() for part in rejoin(corpus).parts.values()}
    held_out = corpus.thresholds is not None
    corpus = _renumbered(rejoin(corpus), small.classes)
    if held_out:
        if small.origin.holdout is None and own_marks & set(small.origin.fingerprints):
            raise InputError("The set was made from all of this data, so none is left to test on. Pass --test DATA.")
        corpus = hold_out(corpus, small.origin.holdout)
        if corpus.parts["train"].fingerprint() not in small.origin.fingerprints and small.origin.holdout is None:
            log.warning("This data has no test split. If the set was made from these images, the score is too high.")
    if not corpus.test:
        raise InputError("There are no test images: the classes are too small to hold any out. Pass --test DATA.")
    if corpus.test.fingerprint() in small.origin.fingerprints:
        raise InputError("The test images are the ones that the set was made from. Pass others with --test DATA.")
    if not corpus.parts["train"]:
        raise InputError("This data is all test images. Pass the training data, and this with --test.")
    return Data(corpus)


def _renumbered(corpus: Corpus, classes: list[str]) -> Corpus:
    """Match classes by name. Where one side has only the numbers 0, 1, 2, ..., match by position."""
    numbers = [str(i) for i in range(len(classes))]
    unnamed = len(corpus.classes) == len(classes) and numbers in (corpus.classes, classes)
    own = classes if unnamed and set(corpus.classes).isdisjoint(classes) else corpus.classes
    parts = {split: part.relabelled(own, classes, "The data") for split, part in corpus.parts.items()}
    return replace(corpus, classes=list(classes), parts=parts)
