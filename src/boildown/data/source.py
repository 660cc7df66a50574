"""From whatever the user calls their data to a corpus with a training and a test split."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data.cache import read_once, read_path
from boildown.data.classes import NO_IMAGES_NOTE, positions
from boildown.data.corpus import Corpus
from boildown.data.holdout import SHARE, hold_out, rejoin
from boildown.data.layout import OTHER_TABLES, TABLE_ADVICE
from boildown.data.options import ReadOptions, undescribed
from boildown.data.scale import shared_white
from boildown.data.sizes import Size
lazy from boildown.data import known
lazy from boildown.data.dataset import Data, Split, splits_used
lazy from boildown.data.readers.memory import read_digits, read_memory

log = logging.getLogger(__name__)


def open_source(
    source: Any, size: Size | None, test: Any = None, lone_class: bool = False, photo_size: Size | None = None
) -> Corpus:
    """Read `source`. Its test split is `test`, its own, or else a stratified hold-out.

    Without a `size`, photos are read at `photo_size`, if that is given.
    """
    corpus = open_whole(source, size, test, lone_class, photo_size)
    return _held_out(corpus) if len(corpus.parts) == 1 else corpus


def open_whole(
    source: Any, size: Size | None, test: Any, lone_class: bool, photo_size: Size | None, keep_empty: bool = False
) -> Corpus:
    """Like `open_source`, but hold nothing out. `keep_empty` keeps declared classes that have no training images."""
    source, options = undescribed(source)
    with nullcontext() if test is None else _blaming("the training data (DATA)"):
        corpus = _read(source, size, photo_size, options)
    if keep_empty:
        corpus = replace(corpus, notes=[note for note in corpus.notes if not note.startswith(NO_IMAGES_NOTE)])
    corpus = _noted(_selected(corpus, options.classes))
    corpus = _trainable(corpus, lone_class, options.classes, keep_empty)
    return corpus if test is None else _with_test(corpus, undescribed(test)[0], options)


@contextmanager
def _blaming(argument: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {argument}: {error}") from error


def _with_test(corpus: Corpus, test: Any, options: ReadOptions) -> Corpus:
    with _blaming("the test data (--test)"):
        extra = rejoin(_read(test, corpus.shape[1:], None, replace(options, for_test=True)))
        extra = _noted(_selected(extra, options.classes))
    what, train = "The test data (--test)", corpus.parts["train"]
    part = (extra.test or extra.parts["train"]).relabelled(extra.classes, corpus.classes, what)
    part = replace(part, scale=shared_white(train.pixels, train.scale, part.pixels, part.scale, what))
    notes, unstable = list(dict.fromkeys(corpus.notes + extra.notes)), corpus.unstable_once_split
    return replace(corpus, parts={"train": train, "test": part}, thresholds=None, notes=notes, unstable=unstable)


def _selected(corpus: Corpus, wanted: Sequence[str] | None) -> Corpus:
    """Keep the `wanted` classes, in that order and spelling. Most readers have passed over the others already."""
    if not wanted:
        return corpus
    own = corpus.every_class
    known = [own[at] if at >= 0 else name for name, at in zip(wanted, positions(wanted, own), strict=True)]
    kept, unwanted = [name in known for name in corpus.classes], Counter[str]()
    parts = {}
    for split, part in corpus.parts.items():
        keep = np.array(kept)[part.labels]
        unwanted.update(corpus.classes[label] for label in part.labels[~keep])
        parts[split] = part.subset(keep).relabelled(corpus.classes, known, f"The {split} split")
    unwanted.update(corpus.unwanted)
    if unwanted:
        note = f"Left out the classes that --classes does not name ({unwanted.total():,} images): "
        skipped = Counter(corpus.skipped) + Counter({"images of other classes": unwanted.total()})
        corpus = replace(corpus, notes=[*corpus.notes, f"{note}{first_few(sorted(unwanted))}."], skipped=dict(skipped))
    by_name = dict(zip(corpus.classes, corpus.thresholds or (), strict=False))
    thresholds = corpus.thresholds and [by_name.get(name, 0) for name in known]
    return replace(
        corpus, classes=list(wanted), declared=list(wanted), parts=parts, thresholds=thresholds, unwanted=unwanted
    )


def _held_out(whole: Corpus) -> Corpus:
    corpus = hold_out(whole)
    counts = zip(corpus.classes, corpus.counts("train"), corpus.counts("test"), strict=True)
    if untested := [name for name, train, test in counts if train * SHARE >= 1 and not test]:
        log.warning(
            "No image of %s was held out, since look-alikes and named groups stay on one side and there are too few "
            "groups to share out. Scores will leave them out: add different pictures, or pass --test DATA.",
            first_few(untested),
        )
    return corpus


def _noted(corpus: Corpus) -> Corpus:
    for note in corpus.notes:
        log.warning("%s", note)
    return corpus


def _read(source: Any, size: Size | None, photo_size: Size | None, options: ReadOptions) -> Corpus:
    if isinstance(source, str | os.PathLike):
        return _read_named(source, size, photo_size, options)

    if isinstance(source, Data | Split) and options.columns and not options.for_test:
        role = next(iter(options.columns))
        raise InputError(f"This data was already read, so it has no columns. Give --{role}-column to `read` instead.")
    if isinstance(source, Data):
        if size not in (None, source.shape[1:]):
            raise InputError(
                f"This data was read at {source.shape[2]}x{source.shape[1]}, but {size and size[1]}x{size and size[0]} "
                "is needed. Read it again with that size, or pass its path."
            )
        return replace(source.corpus, unwanted={})
    if (
        isinstance(source, Split)
        and size in (None, source.shape[1:])
        and source.part.pixels.shape[1:] == source.shape
        and len(source)
    ):
        return source.as_corpus()
    with splits_used() as used:
        corpus = read_once(read_memory(source, options), size, photo_size, options)
    return replace(corpus, unstable=[why for split in used for why in split.unstable_as_dataset()] + corpus.unstable)


def _read_named(
    source: str | os.PathLike[str], size: Size | None, photo_size: Size | None, options: ReadOptions
) -> Corpus:
    path = Path(source).expanduser()
    if os.fspath(source) and os.path.exists(path):
        return read_path(path, size, None, photo_size, options)

    name = source.lower() if isinstance(source, str) else ""
    if name == "digits":
        return read_once(read_digits(), size, None, options)
    if name in known.KNOWN:
        return read_path(known.fetch(name), size, known.KNOWN[name].classes, photo_size, options)
    raise InputError(
        f"There is no file or folder {os.fspath(source)!r}. Check the path, or use a name: {', '.join(known.NAMES)}."
    )


def _trainable(corpus: Corpus, lone_class: bool, wanted: Sequence[str] | None, keep_empty: bool) -> Corpus:
    """Keep the classes that have training images, and check that no other split needs more."""
    classes = [name for name, count in zip(corpus.classes, corpus.counts("train"), strict=True) if count]
    if keep_empty and classes:
        classes = list(dict.fromkeys(corpus.declared + classes))
    elif unknown := [name for name in wanted or () if name not in classes]:
        found = f"It has {first_few([*classes, *corpus.unwanted], 20)}."
        raise InputError(f"--classes names {first_few(unknown)}, of which the data has no training images. {found}")
    if len(classes) < 2 and not lone_class:
        refusal = f"The training data has only one class, {classes[0]!r}. boildown needs at least two classes."
        tables = [f"{note} {TABLE_ADVICE}" for note in corpus.notes if note.startswith(f"Left out {OTHER_TABLES}")]
        raise InputError(" ".join([refusal, *tables]))
    parts = {
        split: part.relabelled(corpus.classes, classes, f"The {split} split") for split, part in corpus.parts.items()
    }
    if corpus.pixel_range != (0, 1) and not keep_empty:
        log.info("Pixel values run from %.3g to %.3g, and are kept on that scale.", *corpus.pixel_range)
    return replace(corpus, classes=classes, parts=parts)
