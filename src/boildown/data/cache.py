"""Read a path once, and map the result until the source changes."""

import errno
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
from pathlib import Path

from filelock import FileLock

from boildown.core.errors import InputError
from boildown.core.files import cache_folder, digest
from boildown.data.corpus import Corpus
from boildown.data.layout import Layout
from boildown.data.listing import list_source, stamp_of
from boildown.data.sizes import Size

_VERSION = 2  # Raise it when the same source would be read to different pixels.
_DAMAGE = (
    *(OSError, EOFError, ValueError, KeyError, NotImplementedError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, pickle.UnpicklingError),
)


def read_path(path: Path, size: Size | None, names: Sequence[str] | None = None) -> Corpus:
    """One slot serves each source and size, so a changed source replaces its old copy."""
    path = path.absolute()
    slot, natural = (cache_folder("data") / digest(_VERSION, str(path.resolve()), s, names) for s in (size, None))
    listing = list_source(path)
    with FileLock(slot.with_suffix(".lock")):
        for candidate in dict.fromkeys((slot, natural)):
            with suppress(OSError, ValueError, KeyError, EOFError):  # A missing or damaged copy is made again.
                source = json.loads((candidate / "source.json").read_text())
                if source["stamp"] == listing.stamp + stamp_of(source["watched"]):
                    corpus = Corpus.open(candidate)
                    if size in (None, corpus.shape[1:]):
                        return corpus

        from boildown.data.ingest import ingest
        from boildown.data.readers.detect import detect

        shutil.rmtree(slot, ignore_errors=True)
        with _filling(slot, path):
            layout = detect(listing, slot / "unpacked")
            layout.names = layout.names or names
            watched = [file for file in layout.watched if not file.startswith(str(slot))]
            source = {"stamp": listing.stamp + stamp_of(watched), "watched": watched}
            ingest(layout, size, slot)
            shutil.rmtree(slot / "unpacked", ignore_errors=True)
            (slot / "source.json").write_text(json.dumps(source))  # Last, as it marks the copy complete.
        return Corpus.open(slot)


def read_once(layout: Layout, size: Size | None) -> Corpus:
    """Read objects in memory. Nothing tells when they change, so their copy lasts only while it is mapped."""
    from boildown.data.ingest import ingest

    with tempfile.TemporaryDirectory(dir=cache_folder("data"), ignore_cleanup_errors=True) as folder:
        ingest(layout, size, Path(folder))
        return Corpus.open(Path(folder))


@contextmanager
def _filling(slot: Path, source: Path) -> Iterator[None]:
    slot.mkdir(exist_ok=True)
    try:
        yield
    except BaseException as error:
        shutil.rmtree(slot, ignore_errors=True)
        if isinstance(error, InputError) or not isinstance(error, _DAMAGE):
            raise
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise InputError(f"The disk of {slot.parent} is full. Free space, or set BOILDOWN_CACHE.") from error
        raise InputError(
            f"Cannot read {source}: {error}. Check that it is whole, and of the kind its name says."
        ) from error
