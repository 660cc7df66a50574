"""From the labels that were found to the names and order of the classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from boildown.core.errors import InputError, first_few
from boildown.data.arrays import label_value
from boildown.data.layout import Layout

NO_IMAGES_NOTE = "Left out classes that have a name but no images"
# Full-width letters, as input methods type them, and what stands in for a space.
_PLAIN = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | dict.fromkeys((0, ord("_"), 0x200B, 0xFEFF), ord(" "))


def settle_names(layout: Layout, wanted: Sequence[str] | None) -> None:
    """Asking for classes by their names, or by their numbers, ends any doubt about a dataset's names."""
    if wanted and layout.names and layout.names_in_doubt:
        layout.names_in_doubt = False
        if max(positions(wanted, layout.names)) < 0:
            layout.names = None


def name_classes(
    values: list[int | str], labels: dict[str, np.ndarray], layout: Layout, wanted: Sequence[str], largest_unit: int
) -> tuple[list[str], list[str]]:
    """Return the classes, and those of them that are declared, which need have no images.

    `labels`, which index `values`, are made to index the classes. Splits without classes are removed.
    """
    declared = _listed(values, layout)
    names = [declared[value] if declared and isinstance(value, int) else str(value) for value in values]
    declared += [name for name, at in zip(wanted, positions(wanted, declared), strict=True) if at < 0]
    counts = np.bincount(labels["train"], minlength=len(names)).tolist()
    names = _spelt_alike(names, counts, declared, layout, largest_unit)
    present = {split: {names[i] for i in np.unique(own)} for split, own in labels.items()}
    for split, own in list(present.items()):
        if len(own) == 1 and own.isdisjoint([*present["train"], *declared]):  # A placeholder, such as -1 or unknown.
            layout.skipped["images without a label"] += len(labels.pop(split))
            layout.notes.append(f"Left out the {split} split: its one label, {own.pop()!r}, is no training class.")
            del present[split]
    found = set().union(*present.values())
    if not wanted and (absent := [name for name in declared if name not in found]):
        layout.notes.append(f"{NO_IMAGES_NOTE}: {first_few(absent)}.")
    classes = declared + _ordered(found.difference(declared))
    position = {name: i for i, name in enumerate(classes)}
    renumber = np.array([position.get(name, -1) for name in names], np.int64)
    labels.update({split: renumber[own] for split, own in labels.items()})
    return classes, declared


def _listed(values: list[int | str], layout: Layout) -> list[str]:
    listed = [str(label_value(name)) for name in layout.names or ()]
    numbers = sorted(value for value in values if isinstance(value, int))
    if not listed:
        return []
    outside = [number for number in numbers if not 0 <= number < len(listed)]
    renumbered = not layout.some_rows_only and 1 < len(numbers) < len(listed) and numbers[-1] == len(numbers) - 1
    if layout.names_in_doubt and (outside or renumbered):
        doubt = (
            f"the labels run from {numbers[0]} to {numbers[-1]}, so the dataset's {len(listed)} names "
            f"({first_few(listed)}) may describe something else."
        )
        layout.notes.append(f"The classes keep their numbers: {doubt}")
        layout.unstable.append(f"Here {doubt} List the names, or the numbers, with --classes.")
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


def _spelt_alike(
    names: list[str], counts: list[int], declared: list[str], layout: Layout, largest_unit: int
) -> list[str]:
    """Give each class its declared spelling, or else its commonest."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for name, count in zip(names, counts, strict=True):
        spellings[spelling_key(name)][name] += count
    given: dict[str, list[str]] = defaultdict(list)
    for name in declared:
        given[spelling_key(name)].append(name)
    chosen: dict[str, str] = {}
    joined = []
    for key, found in spellings.items():
        ranked = sorted(found, key=lambda name: (-found[name], name))
        best = given[key][0] if given[key] else ranked[0].strip() or key
        chosen |= {name: name if name in given[key] else best for name in found}
        if len({chosen[name] for name in found}) < len(found):
            if len(key) == 2 and key.isalpha() and len({name.strip() for name in found}) > 1:  # As genotypes are.
                raise InputError(
                    f"The labels {first_few(sorted(found))} could be one class or several. "
                    "Spell them alike, or make them differ by more than letter case."
                )
            joined.append(f"{first_few(sorted(found))} as {best!r}")
            if not given[key] and found[ranked[0]] - found[ranked[1]] <= largest_unit:
                layout.unstable.append(f"{first_few(ranked)} are about as common. Choose a spelling with --classes.")
    if joined:
        more = " and more" if len(joined) > 5 else ""
        layout.notes.append(f"Read {'; '.join(joined[:5])}{more}: they are spelt alike.")
    return [chosen[name] for name in names]


def _ordered(found: set[str]) -> list[str]:
    """Numbers by value, or text by code point."""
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
