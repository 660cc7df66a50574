"""Pair a set with data to score it on, keeping its own training images out of the test split."""

import logging
from dataclasses import replace
from typing import Any

from boildown.core.errors import InputError, first_few
from boildown.data.corpus import Corpus
from boildown.data.dataset import Data
from boildown.data.holdout import rejoin
from boildown.data.options import cropped, undescribed
from boildown.data.source import open_source
from boildown.data.units import as_eight_bit, held_out_by_unit, without_lookalikes
from boildown.sets.distilled import DistilledSet
from boildown.sets.merging import matched_names, on_scale_of
from boildown.sets.origin import Origin

log = logging.getLogger(__name__)
MOST_OVERLAP = 0.1  # Of the test images. The official splits of well-known datasets have far less.


def data_for(small: DistilledSet, source: Any, test: Any = None) -> Data:
    """Read `source` at the set's size, as the set's own images were read, with its class numbers and hold-out."""
    corpus = open_source(cropped(source) if small.origin.fit == "centre" else source, small.shape[1:], test)
    corpus = as_eight_bit(corpus) if small.privacy else corpus
    if corpus.shape != small.shape:
        raise InputError(
            f"The set's images have shape {list(small.shape)}, but the data's have {list(corpus.shape)}. "
            "Evaluate on the data that the set was made from."
        )
    own = corpus.parts["train"].fingerprint()  # Before renumbering, which changes it.
    if corpus.thresholds is not None and not _fitted_alike(small.origin, source, corpus):
        cause = "This data was scaled whole, but the set's pictures were cut from the centre"
        remedy = "Pass the data's path, or other images with --test DATA."
        if small.origin.fit == "mixed":
            cause = "Some merged parts of the set had their pictures cut from the centre, and others scaled whole"
            remedy = "Pass --test DATA, or distil the older parts again."
        raise InputError(f"{cause}, so its training images cannot be told from the rest. {remedy}")
    corpus = _renumbered(corpus, small.classes)
    if corpus.thresholds is not None and small.privacy and small.origin.thresholds:
        corpus = without_lookalikes(held_out_by_unit(corpus))
    elif corpus.thresholds is not None and small.origin.fingerprints != [own]:
        corpus = _held_out_again(small.origin, corpus, recognised=own in small.origin.fingerprints)
    if not corpus.test:
        raise InputError(
            "There are no test images: the classes have too few different pictures to hold any out. Pass --test DATA."
        )
    if corpus.test.fingerprint() in small.origin.fingerprints:
        raise InputError("The test images are the ones that the set was made from. Pass others with --test DATA.")
    check_overlap(data := Data(corpus), small.origin)
    return data if own in small.origin.fingerprints else on_scale_of(small, data)


def _fitted_alike(origin: Origin, source: Any, corpus: Corpus) -> bool:
    """Whether the pictures have the pixels that the set's had, on which its hold-out rests."""
    if origin.fit == "whole" or corpus.resized_from is None:
        return True
    own = corpus.parts["train"].fingerprint()
    if isinstance(undescribed(source)[0], Data):  # It cannot be read again.
        return origin.fingerprints == [own]
    return origin.fit == "centre" or own == open_source(cropped(source), corpus.shape[1:]).parts["train"].fingerprint()


def check_overlap(data: Data, origin: Origin | None = None) -> int:
    """Count the test images that are the same picture as a training image. State a few, and refuse many.

    Call it before giving any score. With a set's `origin`, its training images count even if `data` lacks them.
    """
    train, test = data.train.part, data.test.part
    seen = test.also_in(train)
    trained = origin.trained_on(test) if origin and origin.fingerprints != [data.train.fingerprint] else None
    if trained is not None:
        seen |= trained
    count = int(seen.sum())
    if count:
        named = " or are in a named group with one" if (test.shelf.named >= 0).any() else ""
        found = (
            f"{count:,} of the {len(test):,} test images ({count / len(test):.1%}) show the same picture as a training "
            f"image{named}: {first_few(test.subset(seen).files())}."
        )
        if count > MOST_OVERLAP * len(test):
            raise InputError(
                f"{found} A score on them would be too high. Remove them from one side, pass other images with "
                "--test DATA, or distil from data without a test split, so that different pictures are held out."
            )
        log.warning("%s The split is kept as it is, so scores may be a little high.", found)
    return count


def _held_out_again(origin: Origin, corpus: Corpus, recognised: bool) -> Corpus:
    """Take out of a fresh hold-out whatever the set may have been trained on."""
    whole, test = rejoin(corpus).parts["train"], corpus.parts["test"]
    trained = origin.trained_on(whole)
    if origin.thresholds is None and (
        whole.fingerprint() in origin.fingerprints or (trained is not None and trained.all())
    ):
        raise InputError("The set was made from all of this data, so none is left to test on. Pass --test DATA.")
    below = origin.below_thresholds(whole)
    if origin.fingerprints == [whole.subset(~below).fingerprint()]:  # As format 1 split it.
        return replace(corpus, parts={"train": whole.subset(~below), "test": whole.subset(below)})
    if not recognised and (trained is None or not trained.any()):
        log.warning(
            "This is not exactly the data that the set was made from. "
            "If it has those pictures%s, the score is too high.",
            " encoded anew" if origin.thresholds else "",
        )
    if origin.thresholds is None:
        return corpus
    unseen = origin.below_thresholds(test) if trained is None else ~test.also_in(whole.subset(trained))
    if len(test) and not unseen.any():
        raise InputError(
            "The data differs from what the set was made from, and any of its test images may have been a training "
            "image. Pass the data as it was, or others with --test DATA."
        )
    if not unseen.all():
        log.info("Left out %d of %d held-out images, as the set may have seen them.", (~unseen).sum(), len(test))
    return replace(corpus, parts=corpus.parts | {"test": test.subset(unseen)})


def _renumbered(corpus: Corpus, classes: list[str]) -> Corpus:
    """Match classes by name. Where one side has only the numbers 0, 1, 2, ..., match by position."""
    own, numbers = matched_names(corpus.classes, classes), [str(i) for i in range(len(classes))]
    if len(own) == len(classes) and numbers in (own, classes) and set(own).isdisjoint(classes):
        log.warning(
            "Classes are matched by position, as only one side names them. The set's are the data's in this order: %s. "
            "If that is wrong, so is every score: give both the same names.",
            first_few([f"{ours} = {theirs}" for ours, theirs in zip(classes, own, strict=True)]),
        )
        own = classes
    parts = {split: part.relabelled(own, classes, "The data") for split, part in corpus.parts.items()}
    by_name = dict(zip(own, corpus.thresholds or [], strict=False))
    thresholds = corpus.thresholds and [by_name.get(name, 0) for name in classes]
    return replace(corpus, classes=list(classes), parts=parts, thresholds=thresholds)
