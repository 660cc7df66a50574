"""From the labels that were found to the names and order of the classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data.arrays import label_value
from boildown.data.layout import Layout

# Full-width letters, as input methods type them, and what stands in for a space.
_PLAIN = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | dict.fromkeys((0, ord("_"), 0x200B, 0xFEFF), ord(" "))


def name_classes(values: list[int | str], labels: dict[str, np.ndarray], layout: Layout) -> list[str]:
    """Return the classes, and make `labels`, which index `values`, index them. Splits without classes are removed."""
    listed = _listed(values, layout)
    names = [listed[value] if listed and isinstance(value, int) else str(value) for value in values]
    names = _spelt_alike(names, np.bincount(labels["train"], minlength=len(names)).tolist(), listed, layout)
    present = {split: {names[i] for i in np.unique(own)} for split, own in labels.items()}
    for split, own in list(present.items()):
        if len(own) == 1 and not own & present["train"]:  # A placeholder, such as -1 or unknown.
            layout.skipped["images without a label"] += len(labels.pop(split))
            layout.notes.append(f"Left out the {split} split: its one label, {own.pop()!r}, is no training class.")
            del present[split]
    classes = _ordered(set().union(*present.values()), listed)
    position = {name: i for i, name in enumerate(classes)}
    if absent := [name for name in listed if name not in position]:
        layout.notes.append(f"Left out classes that have a name but no images: {first_few(absent)}.")
    renumber = np.array([position.get(name, -1) for name in names], np.int64)
    labels.update({split: renumber[own] for split, own in labels.items()})
    return classes


def _listed(values: list[int | str], layout: Layout) -> list[str]:
    listed = [str(label_value(name)) for name in layout.names or ()]
    numbers = sorted(value for value in values if isinstance(value, int))
    if not listed:
        return []
    outside = [number for number in numbers if not 0 <= number < len(listed)]
    renumbered = 1 < len(numbers) < len(listed) and numbers[-1] == len(numbers) - 1
    if layout.names_in_doubt and (outside or renumbered):
        layout.notes.append(
            f"The classes keep their numbers: the labels run from {numbers[0]} to {numbers[-1]}, so the dataset's "
            f"{len(listed)} names ({first_few(listed)}) may describe something else."
        )
        return []
    if outside:
        raise InputError(f"The label {outside[0]} has no name: there are {len(listed)} class names, numbered from 0.")
    if twice := [name for name, count in Counter(listed).items() if count > 1]:
        raise InputError(f"Two classes share the name {twice[0]!r}. Give each class its own name.")
    return listed


def spelling_key(name: str) -> str:
    """What all spellings of one class share. A lone letter keeps its case, as `A` and `a` are classes of glyphs."""
    key = " ".join(name.translate(_PLAIN).split())
    key = re.sub(r"([^\W\d]{2,})(\.$)?", lambda word: word[1].casefold(), key)
    return key.lstrip("0") or "0" if key.isdecimal() else key or name


def positions(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """The index of each name `among` the classes, or -1. Exact names pair off first, and the rest by spelling."""
    exact, own = {name: i for i, name in enumerate(among)}, set(names)
    alike: dict[str, int] = {}
    for i, name in enumerate(among):
        if name not in own:
            key = spelling_key(name)
            alike[key] = -1 if key in alike else i
    return [exact[name] if name in exact else alike.get(spelling_key(name), -1) for name in names]


def _spelt_alike(names: list[str], counts: list[int], listed: list[str], layout: Layout) -> list[str]:
    """Give each class its commonest spelling. Names that the source itself lists stay as they are."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name, count in zip(names, counts, strict=True):
        spellings[spelling_key(name)][name] += count
    chosen: dict[str, str] = {}
    declared, joined = set(listed), []
    for key, found in spellings.items():
        own = [name for name in found if name in declared]
        best = own[0] if own else min(found, key=lambda name: (-found[name], name)).strip() or key
        chosen |= {name: name if name in declared else best for name in found}
        if len(found) > max(1, len(own)):
            if len(key) == 2 and key.isalpha() and len({name.strip() for name in found}) > 1:  # As genotypes are.
                raise InputError(
                    f"The labels {first_few(sorted(found))} could be one class or several. "
                    "Spell them alike, or make them differ by more than letter case."
                )
            joined.append(f"{first_few(sorted(found))} as {best!r}")
    if joined:
        layout.notes.append(f"Read {'; '.join(joined[:5])}{' and more' * (len(joined) > 5)}: they are spelt alike.")
    return [chosen[name] for name in names]


def _ordered(found: Iterable[str], listed: Sequence[str]) -> list[str]:
    """The source's own order if it has one; else numbers by value, or text by code point."""
    if listed:
        position = {name: i for i, name in enumerate(listed)}
        return sorted(found, key=lambda name: (position.get(name, len(listed)), name))
    numeric = all(re.fullmatch(r"-?[0-9]{1,30}", name) for name in found)
    return sorted(found, key=lambda name: (int(name) if numeric else 0, name))


def _joins_others(classes: list[str]) -> np.ndarray:
    known, parts = set(classes), [re.split(r"\s*[|;, ]\s*", name) for name in classes]
    return np.array([len(own) > 1 and known.issuperset(own) for own in parts])


def doubts(classes: list[str], labels: np.ndarray, hashes: np.ndarray) -> list[str]:
    """Name classes that may not be what the user takes them for."""
    pictures, owners = np.divmod(np.unique(hashes * len(classes) + labels), len(classes))
    distinct, counts = (np.bincount(each, minlength=len(classes)) for each in (owners, labels))
    repeated = np.diff(pictures) == 0
    shared = np.bincount(owners[np.r_[repeated, False] | np.r_[False, repeated]], minlength=len(classes))
    findings = {
        "Each of these classes is one picture many times over": (distinct == 1) & (counts > 4),
        "Most pictures of these classes are also in another class": (2 * shared > distinct) & (distinct > 1),
        "These classes join others, but each image counts as one class": _joins_others(classes),
    }
    return [
        f"{finding}: {first_few(classes[i] for i in np.flatnonzero(found))}."
        for finding, found in findings.items()
        if found.any()
    ]
