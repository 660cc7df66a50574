"""Read a path once, and map the result until the source changes.

Windows can neither delete nor replace a file that is mapped. So every read fills a fresh folder, and what cannot be
deleted yet is deleted by a later read.
"""

import json
import lzma
import pickle
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from boildown.core.errors import InputError
from boildown.core.files import cache_folder, digest
from boildown.data.corpus import Corpus, Part
from boildown.data.keeping import is_unwritable, writing
from boildown.data.layout import Layout
from boildown.data.listing import list_source, stamp_of
from boildown.data.options import NO_OPTIONS, ReadOptions
from boildown.data.sizes import Size
lazy from boildown.data.ingest import ingest
lazy from boildown.data.readers.detect import detect

_VERSION = "6"  # Change it when the same source would be read differently.
_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, NotImplementedError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, pickle.UnpicklingError),
)


def read_path(
    path: Path,
    size: Size | None,
    names: Sequence[str] | None = None,
    photo_size: Size | None = None,
    options: ReadOptions = NO_OPTIONS,
) -> Corpus:
    """One slot serves each source, size and set of options, so a changed source replaces its old copy."""
    path = path.absolute()
    # What was read at a default size serves a later call that names that size.
    keys = [size or (photo_size and "photos"), None, "photos"]
    slot, *others = (cache_folder("data") / digest(str(path.resolve()), key, names, asdict(options)) for key in keys)
    listing = replace(list_source(path), options=options)

    def cached() -> Corpus | None:
        for marker in [found for folder in (slot, *others) for found in folder.glob("*/source.json")]:
            with suppress(OSError, ValueError, KeyError, EOFError):  # A damaged copy is made again.
                source = json.loads(marker.read_text())
                if source["stamp"] == _VERSION + listing.stamp + stamp_of(source["watched"]):
                    corpus = Corpus.open(marker.parent)
                    if size == corpus.shape[1:] or marker.parent.parent == slot or not (size or corpus.large):
                        return corpus
        return None

    if corpus := cached():  # Without the lock, which a cache that cannot be written does not give.
        return corpus
    with writing(slot.parent), FileLock(slot.with_suffix(".lock")):
        if corpus := cached():  # Another process has just read it.
            return corpus

        shutil.rmtree(slot, ignore_errors=True)
        with _filling(slot, path) as folder:
            layout = detect(listing, folder / "unpacked")
            layout.names = layout.names or names
            source = {"stamp": _VERSION + listing.stamp + stamp_of(layout.watched), "watched": layout.watched}
            ingest(layout, size, folder, photo_size, options)
            shutil.rmtree(folder / "unpacked", ignore_errors=True)
            (folder / "source.json").write_text(json.dumps(source))  # Last, as it marks the copy complete.
        return Corpus.open(folder)


def read_once(
    layout: Layout, size: Size | None, photo_size: Size | None = None, options: ReadOptions = NO_OPTIONS
) -> Corpus:
    """Read objects in memory. Nothing tells when they change, so their copy lasts only while it is mapped."""

    with writing(cache_folder("memory")), _scratch() as folder:
        ingest(layout, size, folder, photo_size, options)
        corpus = Corpus.open(folder)
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists():
            corpus = replace(corpus, parts={split: _nameless(part) for split, part in corpus.parts.items()})
        return corpus


def _nameless(part: Part) -> Part:
    """Copy to a file that the system itself deletes when the last map of it goes."""
    with tempfile.TemporaryFile(dir=cache_folder("memory")) as file:
        file.write(part.pixels.data)
        file.flush()
        pixels = np.asarray(np.memmap(file, part.pixels.dtype, "r", shape=part.pixels.shape))
    return replace(part, shelf=replace(part.shelf, pixels=pixels))


@contextmanager
def _scratch() -> Iterator[Path]:
    """A folder for one read. Its lock tells it from those that killed processes left, which are cleared first."""
    root = cache_folder("memory")
    with FileLock(root / "clearing"):
        for lock in root.glob("*.lock"):
            with suppress(OSError):
                with FileLock(lock, timeout=0):
                    shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
                if not lock.with_suffix("").exists():
                    lock.unlink()
        folder = Path(tempfile.mkdtemp(dir=root))
        (held := FileLock(folder.with_suffix(".lock"))).acquire()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        held.release()


@contextmanager
def _filling(slot: Path, source: Path) -> Iterator[Path]:
    slot.mkdir(exist_ok=True)
    try:
        yield Path(tempfile.mkdtemp(dir=slot))
    except BaseException as error:
        shutil.rmtree(slot, ignore_errors=True)
        if isinstance(error, InputError) or not isinstance(error, _DAMAGE) or is_unwritable(error, slot.parent):
            raise
        raise InputError(
            f"Cannot read {source}: {error}. Check that it is whole, and of the kind its name says."
        ) from error
