"""From whatever the user calls their data to a corpus with a training and a test split."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from boildown.core.errors import InputError, first_few
from boildown.data.cache import read_once, read_path
from boildown.data.corpus import Corpus
from boildown.data.holdout import SHARE, hold_out, rejoin
from boildown.data.options import ReadOptions, undescribed
from boildown.data.scale import shared_white
from boildown.data.sizes import Size

log = logging.getLogger(__name__)


def open_source(
    source: Any, size: Size | None, test: Any = None, lone_class: bool = False, photo_size: Size | None = None
) -> Corpus:
    """Read `source`. Its test split is `test`, its own, or else a stratified hold-out.

    Without a `size`, photos are read at `photo_size`, if that is given.
    """
    source, options = undescribed(source)
    corpus = _trainable(_noted(_read(source, size, photo_size, options)), lone_class)
    if test is not None:
        extra = rejoin(_noted(_read(undescribed(test)[0], corpus.shape[1:], None, options)))
        part = (extra.test or extra.parts["train"]).relabelled(extra.classes, corpus.classes, "The test data")
        train = corpus.parts["train"]
        part = replace(part, scale=shared_white(train.pixels, train.scale, part.pixels, part.scale, "The test data"))
        notes = list(dict.fromkeys(corpus.notes + extra.notes))
        return replace(corpus, parts={"train": train, "test": part}, thresholds=None, notes=notes)
    return _held_out(corpus) if len(corpus.parts) == 1 else corpus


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

    from boildown.data.dataset import Data, Split
    from boildown.data.readers.memory import read_memory

    if isinstance(source, Data):
        if size not in (None, source.shape[1:]):
            raise InputError(
                f"This data was read at {source.shape[2]}x{source.shape[1]}, but {size and size[1]}x{size and size[0]} "
                "is needed. Read it again with that size, or pass its path."
            )
        return source.corpus
    if (
        isinstance(source, Split)
        and size in (None, source.shape[1:])
        and source.part.pixels.shape[1:] == source.shape
        and len(source)
    ):
        return Corpus("a split", source.classes, {"train": source.part.as_source()}, source.pixel_range)
    return read_once(read_memory(source), size, photo_size, options)


def _read_named(
    source: str | os.PathLike[str], size: Size | None, photo_size: Size | None, options: ReadOptions
) -> Corpus:
    path = Path(source).expanduser()
    if os.fspath(source) and os.path.exists(path):
        return read_path(path, size, None, photo_size, options)

    from boildown.data import known

    name = source.lower() if isinstance(source, str) else ""
    if name == "digits":
        from boildown.data.readers.memory import read_digits

        return read_once(read_digits(), size, None, options)
    if name in known.KNOWN:
        return read_path(known.fetch(name), size, known.KNOWN[name].classes, photo_size, options)
    raise InputError(
        f"There is no file or folder {os.fspath(source)!r}. Check the path, or use a name: {', '.join(known.NAMES)}."
    )


def _trainable(corpus: Corpus, lone_class: bool) -> Corpus:
    """Keep the classes that have training images, and check that no other split needs more."""
    classes = [name for name, count in zip(corpus.classes, corpus.counts("train"), strict=True) if count]
    if len(classes) < 2 and not lone_class:
        raise InputError(f"The training data has only one class, {classes[0]!r}. boildown needs at least two classes.")
    parts = {
        split: part.relabelled(corpus.classes, classes, f"The {split} split") for split, part in corpus.parts.items()
    }
    if corpus.pixel_range != (0, 1):
        log.info("Pixel values run from %.3g to %.3g, and are kept on that scale.", *corpus.pixel_range)
    return replace(corpus, classes=classes, parts=parts)
