"""Shapes of a folder tree that say that its top folders are not the classes."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping

from boildown.core.errors import InputError, first_few
from boildown.data.layout import Unfit
from boildown.data.readers.naming import PIECES, split_named, words

# Maps folders to class names, and so settles any doubt. An export writes it, as a folder cannot have every name.
CLASS_NAMES_FILE = "boildown_classes.json"

_CONTAINERS = {"images", "imgs", "img", "jpegimages", "data", "dataset", "annotations"}
_CLASS_WORDS = {"class", "label", "category", "c", "grade", "type"}


def check_classes(children: Mapping[str, set[str]], sizes: Counter[str]) -> list[str]:
    """Given the folders and the number of images in each class, refuse, or return what is being assumed."""
    tops = list(children)
    batches = len(tops) > 1 and (_stems(tops) or {""}) <= PIECES | _CONTAINERS | {"fold"}
    if containers := tops if batches else [top for top in tops if top.lower() in _CONTAINERS]:
        advice = "Pass the folder that holds one folder for each class, or add a CSV of file name and label."
        raise Unfit(_refusal(tops, f"{containers[0]!r} is no name for a class. {advice}"))
    branching = {top: inner for top, inner in children.items() if len(inner) > 1}
    for top, inner in branching.items():
        if len(siblings := inner & children.keys() - {top}) > 1:
            advice = "Move it out, or put the others in a folder named train."
            raise InputError(_refusal(tops, f"{top!r} itself holds {first_few(sorted(siblings))}. {advice}"))
    seen = Counter(child for inner in children.values() for child in inner)
    shared = {child for child, count in seen.items() if count > max(1, len(tops) / 2)}
    if _may_be_classes(shared) and any(2 * len(inner & shared) > len(inner) for inner in branching.values()):
        advice = f"If so, pass one of {first_few(tops, 2)}, name them train and test, or list the files in a CSV."
        raise InputError(
            _refusal(tops, f"they each hold {first_few(sorted(shared))}, which may be the classes. {advice}")
        )
    for top, inner in branching.items():
        wraps = len(branching) == 1 and sizes[top] > 0.8 * sizes.total() and _may_be_classes(inner)
        if len(tops) > 1 and (wraps or split_named(top)):
            cause = f"{top!r} holds {first_few(sorted(inner))}, which may be the classes. If so, pass that folder."
            raise InputError(_refusal(tops, cause))
    return [
        f"The folders inside a class count as that class, as do {first_few(sorted(inner), 3)} in {top!r}."
        for top, inner in list(branching.items())[:1]
    ]


def _refusal(tops: list[str], cause: str) -> str:
    refusal = f"Read as class folders, this has the classes {first_few(tops)}, but {cause}"
    if len(tops) < 2:
        return refusal
    example = json.dumps({top: top for top in tops[:2]}, ensure_ascii=False)
    example = f"{example[:-1]}, ...}}" if len(tops) > 2 else example
    remedy = f"say so in a file {CLASS_NAMES_FILE} beside them: {example}"
    return f"{refusal} If {first_few(tops, 2)} really are the classes, {remedy}."


def _may_be_classes(names: set[str]) -> bool:
    """`clip1` and `clip2` are pieces of something, but `class1` and `class2` need not be."""
    return len(names) > 1 and bool((_stems(names) or _CLASS_WORDS) & _CLASS_WORDS)


def _stems(names: Iterable[str]) -> set[str] | None:
    """The word before the number, if every name has one, as `batch` in `batch_1`."""
    own = [words(name) for name in names]
    numbered = all(len(each) > 1 and each[-1].isdecimal() for each in own)
    return {each[-2] for each in own} if numbered else None
