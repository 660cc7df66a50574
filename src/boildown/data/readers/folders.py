"""The split and class that an image's folders give it."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from boildown.core.errors import InputError, first_few
from boildown.data.classes import spelling_key
from boildown.data.layout import Unfit
from boildown.data.listing import Listing, folder_of, name_of
from boildown.data.readers.contradictions import CLASS_NAMES_FILE, check_classes
from boildown.data.readers.naming import FILLER, assign_splits, split_in, split_named, subject, words

Tree = dict[str, tuple[str, ...]]  # Each folder of images, and the part of its path that is still to be explained.

_FOR_TESTING = {"test", "testing", "validation", "pred", "predict", "prediction"}
_UNTAGGED = re.compile(
    r"(un|no|not|non|without) ?(label(s|l?ed)?|tag(s|ged)?|annotat(ed|ions?)|classified|categori[sz]ed|sorted)"
)
_EXTRAS = {"docs", "assets", "figures", "plots", "samples", "examples", "results", "output", "outputs", "runs"}


@dataclass
class Placement:
    places: dict[str, tuple[str, str]] = field(default_factory=dict)  # Each image's split and class.
    names: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    unstable: list[str] = field(default_factory=list)
    trains: bool = True  # False if the training images lie in no class folders.

    def classes(self) -> set[str]:
        return {name for _, name in self.places.values()}


def place(images: list[str], listing: Listing) -> Placement:
    """Read folders as wrappers, then splits, then classes. Refuse where their shape says otherwise."""
    counts, declared = Counter(map(folder_of, images)), _declared(listing)
    tree = _unwrapped({folder: tuple(_composed(folder).split("/")) for folder in counts if folder}, declared)
    placement = Placement(names=list(dict.fromkeys(declared.values())) or None)
    places: dict[str, tuple[str, str]] = {}
    trained: set[str] = set()
    for split, own in sorted(_by_split(tree, declared).items(), key=lambda pair: pair[0] != "train"):
        own = _unwrapped(own, trained | declared.keys())
        own = _without_untagged(own, declared)
        own = _without_extras(own, counts, declared, placement)
        tops = {parts[0] for parts in own.values()}
        if split != "train" and len(tops) == 1 and not {*map(spelling_key, tops)} & {*map(spelling_key, trained)}:
            continue  # As in test/unknown.
        if not tops & declared.keys():
            placement.notes += check_classes(_children(own), _sizes(own, counts))
        if split == "train":
            placement.trains = bool(tops)
            trained = tops | set(declared.values())
        places |= {folder: (split, declared.get(parts[0], parts[0])) for folder, parts in own.items()}
    placement.places = {file: places[folder] for file in images if (folder := folder_of(file)) in places}
    return placement


def no_classes(images: list[str]) -> Unfit:
    folders = sorted({f"{folder_of(file)}/" for file in images} - {"/"})
    where = f"no classes in {first_few(folders)}" if folders else "no class folders"
    return Unfit(
        f"Found {len(images):,} images, but {where}. Put each class's images in a folder of its name, as in "
        "train/cat/1.jpg, or add a CSV of file name and label."
    )


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _declared(listing: Listing) -> dict[str, str]:
    declared: dict[str, str] = {}
    for file in listing.files:
        if file.endswith(CLASS_NAMES_FILE):
            names = json.loads(Path(listing.path(file)).read_bytes())
            if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
                raise InputError(f"{file} must map each folder to a class name. Correct or delete it.")
            declared |= {_composed(folder): name for folder, name in names.items()}
    return declared


def _unwrapped(tree: Tree, classes: Collection[str]) -> Tree:
    """Step into a folder that holds everything. Stray pictures beside it have no class."""
    while True:
        tree = {folder: parts for folder, parts in tree.items() if parts}
        tops = {parts[0] for parts in tree.values()}
        if len(tops) != 1 or tops.pop() in classes or all(len(parts) == 1 for parts in tree.values()):
            return tree
        tree = {folder: parts[1:] for folder, parts in tree.items()}


def _children(tree: Tree) -> dict[str, set[str]]:
    children: dict[str, set[str]] = defaultdict(set)
    for parts in tree.values():
        children[parts[0]].update(parts[1:2])
    return children


def _sizes(tree: Tree, counts: Counter[str]) -> Counter[str]:
    sizes: Counter[str] = Counter()
    for folder, parts in tree.items():
        sizes[parts[0]] += counts[folder]
    return sizes


def _by_split(tree: Tree, declared: Collection[str]) -> dict[str, Tree]:
    """Folders are splits if their names and their shape both say so. `train` beside `car` and `bus` is a class."""
    paths = list(tree.values())
    if all(len(parts) == 2 and split_named(parts[1]) for parts in paths):  # As in cat/train and cat/test.
        tree = {folder: parts[::-1] for folder, parts in tree.items()}
    for says_split in (split_in, split_named):
        roots: dict[str, Tree] = defaultdict(dict)
        for folder, parts in tree.items():
            depth = next((i for i, part in enumerate(parts) if part in declared or says_split(part)), None)
            if depth is not None and parts[depth] not in declared:
                roots["/".join(parts[: depth + 1])][folder] = parts[depth + 1 :]
        inside = {folder for own in roots.values() for folder in own}
        if _are_splits(roots, [parts for folder, parts in tree.items() if folder not in inside]):
            splits: dict[str, Tree] = defaultdict(dict)
            for root, split in assign_splits(roots).items():
                splits[split] |= roots[root]
            return splits
    return {"train": tree}


def _are_splits(roots: dict[str, Tree], outside: list[tuple[str, ...]]) -> bool:
    if not outside and all("/" not in root and split_named(root) for root in roots):
        return True
    for root, own in roots.items():
        if split_in(root) == "train":
            others = [other for other in roots if split_in(other) != "train"]
            plain, nested = bool(split_named(name_of(root))), any(own.values())
            if outside and not (nested or plain):
                continue
            if any(subject(other) == subject(root) or (plain and split_named(name_of(other))) for other in others):
                return True
            # Alone, it must be the only folder that has several inside.
            siblings = Counter(parts[0] for parts in outside)
            if plain and nested and "/" not in root and max(siblings.values(), default=0) < min(2, len(own)):
                return True
    return False


def _bare(folder: str) -> str:
    return " ".join(word for word in words(folder) if word not in FILLER)


def _without_untagged(tree: Tree, declared: Collection[str]) -> Tree:
    """Labelling tools put the images that nobody has tagged in a folder such as `no_label`."""
    tagged = {
        folder: parts
        for folder, parts in tree.items()
        if parts[0] in declared or not _UNTAGGED.fullmatch(_bare(parts[0]))
    }
    return _unwrapped(tagged, declared) if len(tagged) < len(tree) else tree


def _without_extras(tree: Tree, counts: Counter[str], declared: Collection[str], placement: Placement) -> Tree:
    """Leave out a folder of test images or a few figures that lies among the classes."""
    sizes = _sizes(tree, counts)
    children, largest, extras = _children(tree), max(sizes.values(), default=0), set()
    for top in sizes.keys() - declared:
        name = _bare(top)
        if name in _FOR_TESTING and len(children[top]) < 2:
            extras.add(top)
        elif name in _EXTRAS and 10 * sizes[top] <= largest:
            extras.add(top)
            placement.unstable.append(f"The folder {top!r} is no class only because it is small. Move it out.")
    rest = _unwrapped({folder: parts for folder, parts in tree.items() if parts[0] not in extras}, declared)
    return rest if len(left := _children(rest)) > 1 or any(map(split_named, left)) else tree
