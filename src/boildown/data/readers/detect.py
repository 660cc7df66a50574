"""Choose the reader for a source, and account for every file that it does not use."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from boildown.core.errors import InputError, first_few
from boildown.data import archives
from boildown.data.layout import OTHER_TABLES, TABLE_ADVICE, Layout, Unfit
from boildown.data.listing import Listing, folder_of, name_of
from boildown.data.readers import cifar, outputs, pixel_tables, stacks, webdataset
from boildown.data.readers.annotated import read_annotated
from boildown.data.readers.contradictions import CLASS_NAMES_FILE
from boildown.data.readers.files import read_files
from boildown.data.readers.images import has_image_suffix
from boildown.data.readers.naming import split_in
lazy from boildown.data.readers.parquet import read_parquet

_KINDS = (
    "class folders, a CSV of file name and label, Parquet, WebDataset shards, npz, npy, IDX, a CSV of pixels, "
    "a CIFAR, Tiny ImageNet or CUB-200 download, or a zip or tar of any of these"
)
_PARQUET = r".*\.parquet"
_DATA = re.compile("|".join((archives.PATTERN, stacks.NUMPY, stacks.IDX, _PARQUET)), re.IGNORECASE)
_TABLE = re.compile(r".*\.(csv|tsv|jsonl?|xlsx?|ods)", re.IGNORECASE)
_PAPERWORK = re.compile(r"(read_?me|licen[cs]e|copying|citation|notice).*|.*\.(md|html|py|ipynb)", re.IGNORECASE)
_NOT_IMAGES = "files that are not images"
_NESTING = 2  # An archive may hold archives, as competitions' downloads do.


def detect(listing: Listing, scratch: Path) -> Layout:
    """Return the layout of a listed source. Archives are unpacked into `scratch` if nothing else can be read."""
    unpacker = archives.Unpacker(scratch)
    for depth in range(_NESTING + 1):
        packed = depth < _NESTING and listing.matching(archives.PATTERN)
        try:
            if layout := _beside_outputs(listing):
                _account(listing, layout)
                return layout
        except InputError as error:
            if not (packed and isinstance(error, Unfit)):
                raise InputError(_with_tables(str(error), listing)) from error
        if not packed:
            break
        listing = unpacker.unpack(listing)
    found = f"found {first_few([*listing.files, *listing.broken])}" if listing.files else "it holds no files"
    raise InputError(_with_tables(f"This is not a dataset that boildown can read: {found}. Give {_KINDS}.", listing))


def _with_tables(refusal: str, listing: Listing) -> str:
    """Name the files that may hold labels, unless the refusal is about one of them."""
    tables = [file for file in listing.files if _TABLE.fullmatch(file) and not file.endswith(CLASS_NAMES_FILE)]
    if not tables or any(file in refusal for file in tables):
        return refusal
    return f"{refusal} No labels were taken from {first_few(tables)}. {TABLE_ADVICE}"


def _beside_outputs(listing: Listing) -> Layout | None:
    """Exports are data only where there is nothing else."""
    ours = outputs.sets_in(listing)
    rest = listing.without(ours)
    if exports := outputs.exports_in(rest):
        real = rest.without(exports)
        if any(has_image_suffix(file) or _DATA.fullmatch(file) for file in real.files):
            ours, rest = ours | exports, real
        else:
            with suppress(Unfit):
                ours, rest = (ours | exports, real) if _first_reading(real) else (ours, rest)
    if layout := _first_reading(rest):
        layout.reasons |= dict.fromkeys(ours, "boildown's own files")
        if pictures := sorted(filter(has_image_suffix, exports & ours)):
            layout.unstable.append(f"One image more would make data of the export with {pictures[0]}. Move it out.")
    return layout


def _first_reading(listing: Listing) -> Layout | None:
    """Readers take turns, but one whose files are under a tenth of another's, in bytes, comes after it."""
    others = listing.only(file for file in listing.files if not has_image_suffix(file))
    image_bytes = sum(listing.files.values()) - sum(others.files.values())

    def on(pattern: str, reader: Callable[[Listing], Layout | None]) -> tuple[int, Callable[[], Layout | None]]:
        own = others.only(others.matching(pattern))
        return sum(own.files.values()), partial(reader, own) if own.files else lambda: None

    readers: list[tuple[int, Callable[[], Layout | None]]] = [
        (image_bytes, partial(read_annotated, listing)),
        on(cifar.PATTERN, cifar.read_cifar),
        on(stacks.IDX, stacks.read_stacks),
        on(_PARQUET, _read_parquet),
        (image_bytes, partial(read_files, listing)),
        on(webdataset.PATTERN, webdataset.read_webdataset),
        on(stacks.NUMPY, stacks.read_stacks),
        on(pixel_tables.PATTERN, pixel_tables.read_pixel_tables),
    ]
    if not others.matching(archives.PATTERN):
        readers.append((0, partial(read_files, listing, lone_class=True)))
    most, refusals = max(size for size, _ in readers), []
    for turn, (size, read) in sorted(enumerate(readers), key=lambda pair: 10 * pair[1][0] < most):
        try:
            if layout := read():
                _check_training(listing, layout)
                if any(_reads(passed) for own, passed in readers[:turn] if 10 * own < most <= 10 * size):
                    layout.unstable.append("This holds two datasets, and the larger was read. Move the other out.")
                return layout
        except Unfit as error:
            refusals.append((size, error))
    if refusals:
        raise max(refusals, key=lambda pair: pair[0])[1]
    return None


def _reads(read: Callable[[], Layout | None]) -> bool:
    with suppress(ValueError):
        return read() is not None
    return False


def _check_training(listing: Listing, layout: Layout) -> None:
    """A lone split is training data, but not if the real training data is what could not be read."""
    if "train" not in layout.splits or all(split_in(file) in ("val", "test") for file in layout.used):
        unread = (file for file in listing.files if file not in layout.used and _kind_of(file) != _NOT_IMAGES)
        if file := next((file for file in unread if split_in(file) == "train"), None):
            raise Unfit(
                f"Could read only test data, such as {min(layout.used)}, and found no labelled images in {file}. "
                "Pass that on its own to see why."
            )


def _read_parquet(listing: Listing) -> Layout | None:
    return read_parquet(listing)


def _account(listing: Listing, layout: Layout) -> None:
    """Count and name all that the reading leaves out."""
    occupied = {""}
    for folder in set(map(folder_of, layout.used)):
        while folder not in occupied:
            occupied.add(folder)
            folder = folder_of(folder)
    for link in listing.broken:
        if folder_of(link) in occupied and (has_image_suffix(link) or "." not in name_of(link)):
            raise InputError(f"{link} is a link that leads nowhere. Restore what it points to, or remove it.")
    left: dict[str, list[str]] = defaultdict(list)
    for file in listing.files:
        if file not in layout.used and not file.endswith(CLASS_NAMES_FILE):
            left[layout.reasons.get(file) or _kind_of(file)].append(file)
    left |= {"links that lead nowhere": listing.broken, "links in the archive": listing.links}
    left["empty folders"] = [f"{folder}/" for folder in listing.empty]
    layout.skipped.update(listing.skipped)
    for reason, files in left.items():
        layout.skipped[reason] += len(files)
        named = [file for file in files if not _PAPERWORK.fullmatch(name_of(file)) or folder_of(file) not in occupied]
        if named:
            places = dict.fromkeys(_outermost(file, occupied) for file in named)
            layout.notes.append(f"Left out {reason} ({len(named):,}): {first_few(places)}.")


def _kind_of(file: str) -> str:
    if has_image_suffix(file):
        return "images that are no part of the dataset"
    return "other data files" if _DATA.fullmatch(file) else OTHER_TABLES if _TABLE.fullmatch(file) else _NOT_IMAGES


def _outermost(file: str, occupied: set[str]) -> str:
    """The highest folder above a file that holds nothing used, or else the file."""
    name = file.removesuffix("/")
    while folder_of(name) not in occupied:
        name = folder_of(name)
    return file if name == file else f"{name}/"
