"""Pair a set with data to score it on, keeping its own training images out of the test split."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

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
    if corpus.thresholds is not None:
        corpus = _held_out_again(small, corpus, chosen_by_caller=isinstance(source, Data))
    corpus = _renumbered(corpus, small.classes)
    if not corpus.test:
        raise InputError("There are no test images: the classes are too small to hold any out. Pass --test DATA.")
    if corpus.test.fingerprint() in small.origin.fingerprints:
        raise InputError("The test images are the ones that the set was made from. Pass others with --test DATA.")
    if not corpus.parts["train"]:
        raise InputError("This data is all test images. Pass the training data, and this with --test.")
    return Data(corpus)


def _held_out_again(small: DistilledSet, corpus: Corpus, chosen_by_caller: bool) -> Corpus:
    """Split a source that has no test split of its own."""
    origin, whole = small.origin, rejoin(corpus)
    if corpus.parts["train"].fingerprint() in origin.fingerprints and len(origin.fingerprints) == 1:
        return corpus
    if whole.parts["train"].fingerprint() in origin.fingerprints and origin.holdout is None:
        raise InputError("The set was made from all of this data, so none is left to test on. Pass --test DATA.")
    # Each threshold lies just past a held-out image's hash. If none of those is here, they may describe other pixels.
    if not (origin.holdout and np.isin(whole.parts["train"].hashes + 1, origin.holdout).any()):
        if chosen_by_caller:
            return corpus
        log.warning("This is not the data that the set was made from. If it has those pictures, the score is too high.")
    return hold_out(_renumbered(whole, small.classes), origin.holdout) if origin.holdout else corpus


def _renumbered(corpus: Corpus, classes: list[str]) -> Corpus:
    """Match classes by name. Where one side has only the numbers 0, 1, 2, ..., match by position."""
    numbers = [str(i) for i in range(len(classes))]
    unnamed = len(corpus.classes) == len(classes) and numbers in (corpus.classes, classes)
    own = classes if unnamed and set(corpus.classes).isdisjoint(classes) else corpus.classes
    parts = {split: part.relabelled(own, classes, "The data") for split, part in corpus.parts.items()}
    return replace(corpus, classes=list(classes), parts=parts)
