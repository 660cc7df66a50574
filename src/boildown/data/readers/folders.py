"""Class folders, with or without train, val and test folders above them."""

import json
import unicodedata
from collections import Counter, defaultdict

from boildown.core.errors import InputError
from boildown.data.layout import Encoded, Example, Layout, of_files, split_named
from boildown.data.listing import Listing
from boildown.data.pictures import looks_like_image

# An export writes this beside its folders, whose names cannot hold every character.
CLASS_NAMES_FILE = "boildown_classes.json"

# The last three cannot be decoded. Naming such a file is better than training without it.
SUFFIXES = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif", "jp2"),
    *("ppm", "pgm", "pbm", "pnm", "heic", "heif", "dcm"),
)
_SUFFIX_SET = frozenset(SUFFIXES)
Entry = tuple[list[str], str]  # The folders above an image that are still to be explained, and its path.


def has_image_suffix(file: str) -> bool:
    return file.rpartition(".")[2].lower() in _SUFFIX_SET


def _images(listing: Listing) -> list[Entry]:
    entries = [
        (file.split("/")[:-1], file)
        for file in listing.files
        if has_image_suffix(file) or ("." not in file.rpartition("/")[2] and looks_like_image(f"{listing.root}/{file}"))
    ]
    # An archive often wraps everything in one folder. A stray picture beside that folder is no class.
    while len({folders[0] for folders, _ in entries if folders}) == 1 and any(len(f) > 1 for f, _ in entries):
        entries = [(folders[1:], file) for folders, file in entries]
    return entries


def _by_split(entries: list[Entry]) -> dict[str, list[Entry]]:
    """Top folders are splits if their names say so. `train` beside `car` and `bus` is a class."""
    nested: dict[str, bool] = {}
    for folders, _ in entries:
        if folders:
            nested[folders[0]] = nested.get(folders[0], False) or len(folders) > 1
    splits = {top: split_named(top) for top in nested}
    has_nested_train = any(split == "train" and nested[top] for top, split in splits.items())
    nested_others = sum(nested[top] for top, split in splits.items() if not split)
    if not (all(splits.values()) or (has_nested_train and nested_others < sum(map(bool, splits.values())))):
        return {"train": entries}
    grouped = defaultdict(list)
    for folders, file in entries:
        if folders and (split := splits[folders[0]]):
            doubled = len(folders) > 2 and folders[1] == folders[0]  # As in seg_train/seg_train/forest.
            grouped[split].append((folders[2 if doubled else 1 :], file))
    return grouped


def read_class_folders(listing: Listing) -> Layout | None:
    entries = _images(listing)
    renamed = _class_names(listing)
    splits = {}
    for split, members in _by_split(entries).items():
        splits[split] = [
            Example(Encoded(f"{listing.root}/{file}", file), renamed.get(_composed(folders[0]), folders[0]))
            for folders, file in members
            if folders
        ]
    used = sum(map(len, splits.values()))
    if not splits.get("train", used) or len({label for pairs in splits.values() for _, label, _ in pairs}) < 2:
        return None
    skipped = Counter(
        {
            "files that are not images": len(listing.files) - len(entries) - bool(renamed),
            "images outside any class folder": len(entries) - used,
        }
    )
    return of_files("class folders", splits, names=list(renamed.values()) or None, skipped=skipped)


def read_one_class(listing: Listing) -> Layout | None:
    """A lone class folder. It can be test data, or be added to a memory."""
    pairs = [
        Example(Encoded(f"{listing.root}/{file}", file), folders[0]) for folders, file in _images(listing) if folders
    ]
    if len({label for _, label, _ in pairs}) != 1 or split_named(pairs[0][1]):
        return None
    return of_files("class folders", {"train": pairs})


def explain(listing: Listing) -> None:
    """Refuse, with the reason, images that are there but not in class folders."""
    if entries := _images(listing):
        tops = sorted({folders[0] for folders, _ in entries if folders})
        where = f"{' and '.join(f'{top}/' for top in tops[:3])} hold no classes" if tops else "no class folders"
        raise InputError(
            f"Found {len(entries):,} images, but {where} to tell at least two classes apart. Put each class's "
            "images in a folder of its name, as in train/cat/1.jpg, or pass a CSV of file name and label."
        )


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _class_names(listing: Listing) -> dict[str, str]:
    for file in listing.files:
        if file.rpartition("/")[2] == CLASS_NAMES_FILE:
            names = json.loads((listing.root / file).read_bytes())
            if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
                raise InputError(f"{file} must map each folder to a class name. Correct or delete it.")
            return {_composed(folder): name for folder, name in names.items()}
    return {}
