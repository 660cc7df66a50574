"""What the names of files, folders, keys and columns say about splits."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from boildown.core.errors import InputError, first_few
from boildown.data.listing import without_suffix

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "holdout", "heldout"), "test"),
    **dict.fromkeys(("t10k", "publictest", "privatetest"), "test"),
}
FILLER = {"image", "images", "img", "imgs", "set", "data", "dataset", "split", "seg"}
PIECES = {"part", "batch", "shard", "chunk"}
_AFFIX = f"({'|'.join([*sorted(FILLER), 'x', 'y', 'labels?'])})?"
_GLUED = re.compile(f"{_AFFIX}({'|'.join(_SPLITS)}){_AFFIX}")
_SHARD = re.compile(r"-(\d+)-of-(\d+)[^/]*$")


def words(name: str) -> list[str]:
    """The words and numbers of `TrainImages2`, `trainset` or `train-set`, in lower case."""
    found: list[str] = []
    for run in re.findall(r"[^\W_]+", name):
        pieces = [run] if run.lower() in _SPLITS else re.split(r"(\d+)|(?<=[a-z])(?=[A-Z])", run)
        for word in (piece.lower() for piece in pieces if piece):
            found += filter(None, glued.groups()) if (glued := _GLUED.fullmatch(word)) else [word]
    return found


@lru_cache(4096)  # Asked for each row of a table.
def split_in(name: str) -> str | None:
    """The split that a name mentions last, as in `mnist_train.csv`."""
    return next((_SPLITS[word] for word in reversed(words(name)) if word in _SPLITS), None)


@lru_cache(4096)
def split_named(name: str) -> str | None:
    """The split that a name stands for. `train_images` is one; the class `train station` is not."""
    rest = [word for word in words(name) if word not in FILLER]
    return _SPLITS.get(rest[0]) if len(rest) == 1 else None


def subject(name: str, among: int = 1) -> frozenset[str]:
    """What a path says besides its split, and its number `among` the pieces of that split."""
    parts = []
    for part in name.split("/"):
        own = words(part)
        parts.append(
            [
                word
                for before, word in zip(["", *own], own, strict=False)
                if (word not in _SPLITS or word == "trainval")  # Which gives way to train.
                and word not in FILLER | PIECES
                and not (word.isdecimal() and _counts_pieces(before, word, among))
            ]
        )
    return frozenset([*(" ".join(part) for part in parts[:-1] if part), *parts[-1]])


def _counts_pieces(before: str, number: str, among: int) -> bool:
    """As opposed to a size, a year or a fold."""
    return before not in ("fold", "split", "v", "version") and (number[0] == "0" or int(number) <= 8 * among)


def assign_splits(names: Iterable[str]) -> dict[str, str]:
    """Give names their splits. Those that are missing from the result are no part of the dataset.

    Numbered pieces are joined, `train` outranks `train_extra`, and names without a split are the training data
    unless there is some. Two names that differ in any other way are two datasets.
    """
    claims: dict[str | None, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        claims[split_in(name)].append(name)
    if unnamed := claims.pop(None, None):
        claims.setdefault("train", unnamed)
    assigned: dict[str, str] = {}
    for split, claimants in claims.items():
        subjects = {name: subject(name, len(claimants)) for name in claimants}
        plainest = min(subjects.values(), key=len)
        if not all(plainest <= other for other in subjects.values()):
            raise InputError(
                f"Found several datasets: any of {first_few(claimants)} could be the {split} split. Pass a folder or "
                f"file that holds one. If they belong together, name them {split}-1, {split}-2 and so on."
            )
        assigned |= {name: str(split) for name, own in subjects.items() if own == plainest}
    return assigned


def assign_shards(files: Iterable[str], notes: list[str]) -> dict[str, list[str]]:
    """Sort shards into splits, by their own names or their folders'."""
    units, expected = {}, defaultdict(list)
    for file in files:
        *folders, stem = _SHARD.sub("", without_suffix(file)).split("/")
        named = [i for i, folder in enumerate(folders) if split_named(folder)]
        parts = [*folders, stem] if split_in(stem) else folders[: named[-1] + 1] if named else folders
        units[file] = "/".join(part for part in parts if "=" not in part or split_named(part))
        if numbered := _SHARD.search(file):
            expected[file[: numbered.start()], int(numbered[2])].append(file)
    assigned, splits = assign_splits(units.values()), defaultdict(list)
    for file, unit in units.items():
        if unit in assigned:
            splits[assigned[unit]].append(file)
    notes += [
        f"Only {len(found)} of the {count} shards of {name!r} are there."
        for (name, count), found in expected.items()
        if len(found) < count and units[found[0]] in assigned
    ]
    return splits
