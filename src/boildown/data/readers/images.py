"""Which files are images, and which of those are no examples: masks and nested copies."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable

from boildown.core.errors import first_few
from boildown.data.listing import Listing, folder_of, name_of, without_suffix
from boildown.data.pictures import is_flat, looks_like_image
from boildown.data.readers.naming import FILLER, words

# The last three cannot be decoded. Naming such a file is better than training without it.
SUFFIXES = frozenset(
    (
        *("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif", "jp2"),
        *("ppm", "pgm", "pbm", "pnm", "heic", "heif", "dcm"),
    )
)
MASKS = "masks"
_MASK_SAMPLE = 7
_MASK = r"(?:mask|segmentation|annotation|trimap|label|ground ?truth|gt|seg)s?"
_MASK_HINTS = ("mask", "seg", "annotation", "trimap", "label", "truth", "gt")
_MASK_WORD = re.compile(rf"\b{_MASK}\b")
_MASK_ENDING = re.compile(rf"\b{_MASK}(?: \d{{1,2}})?$|^{_MASK}\b")


def has_image_suffix(file: str) -> bool:
    return file.rpartition(".")[2].lower() in SUFFIXES


def images_in(listing: Listing) -> list[str]:
    return [
        file
        for file in listing.files
        if has_image_suffix(file) or ("." not in name_of(file) and looks_like_image(listing.path(file)))
    ]


def by_folder(files: Iterable[str]) -> dict[str, list[str]]:
    folders = defaultdict(list)
    for file in files:
        folders[folder_of(file)].append(file)
    return dict(folders)


def no_examples(images: list[str], listing: Listing) -> tuple[dict[str, str], list[str]]:
    """Say what each image is that only goes with another, and why one image more or less might change that."""
    folders, text = by_folder(images), "\n".join(images).lower()
    masks, unclear = _masks(folders, listing) if any(hint in text for hint in _MASK_HINTS) else ([], [])
    copies = _copies(folders, listing)
    unstable = []
    if unclear:
        unstable.append(f"It is not clear whether {first_few(unclear, 3)} are masks. Move them out, or rename them.")
    if copies:
        unstable.append(f"{first_few(copies, 3)} are left out only while their originals are there. Move them out.")
    return dict.fromkeys(masks, MASKS) | dict.fromkeys(copies, "copies of other images"), unstable


def _masks(folders: dict[str, list[str]], listing: Listing) -> tuple[list[str], list[str]]:
    """A mask has another image's path but for a word such as `mask`, and has flat colours.

    So a class of that name stays, and so does a photo that is called `mask_1.jpg`. A folder's files are judged
    together. Return the masks, and the files of folders where the evidence is mixed.
    """
    plain, suspects = set(), defaultdict(list)
    for folder, files in folders.items():
        text = " ".join(words(folder))
        place = frozenset(_MASK_WORD.sub("", text).split()) - FILLER
        for file in files:
            stem, marks = _MASK_ENDING.subn("", re.sub(r"[\W_]+", " ", without_suffix(name_of(file)).lower()))
            if marks or _MASK_WORD.search(text):
                suspects[folder, bool(marks)].append((file, (place, stem.strip())))
            else:
                plain.add((place, stem.strip()))
    masks, unclear = [], []
    for found in suspects.values():
        if twins := [key for _, key in found if key in plain]:
            files = [file for file, _ in found]
            # One mask for each picture, so that one picture more or less changes one of them.
            sample = list({key: file for file, key in reversed(found)}.values())[:_MASK_SAMPLE]
            flat = [is_flat(listing.path(file)) for file in sample]
            if 2 * len(twins) > len(found) and 2 * sum(flat) > len(flat):
                masks += files
            if any(flat) and not (all(flat) and len(flat) > 1 and len(twins) == len(found)):
                unclear += files
    return masks, unclear


def _copies(folders: dict[str, list[str]], listing: Listing) -> list[str]:
    """Files that are also there, byte for byte, under a shorter form of their path, as `cells/sick` is of `sick`."""
    spelt = {folder.lower(): folder for folder in reversed(folders)}
    copies = []
    for folder, files in folders.items():
        parts = folder.lower().split("/")
        shorter = ("/".join(parts[:i] + parts[j:]) for j in range(len(parts)) for i in range(j + 1))
        originals = {spelt[name] for name in shorter if name in spelt} - {folder}
        for file in files if originals else ():
            twins = (f"{original}/{name_of(file)}" for original in originals)
            alike = (twin for twin in twins if listing.files.get(twin) == listing.files[file])
            if any(filecmp.cmp(listing.path(twin), listing.path(file), shallow=False) for twin in alike):
                copies.append(file)
    return copies
