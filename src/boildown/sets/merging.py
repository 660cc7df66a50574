"""Join sets by class name, and bring new data into line with a set."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from boildown.core.errors import InputError, first_few
from boildown.core.protocol import Protocol
from boildown.data.classes import positions
from boildown.data.dataset import Data
from boildown.data.rescaling import alike
from boildown.privacy.composition import Spend, composed
from boildown.sets.distilled import DistilledSet
from boildown.sets.origin import Origin
from boildown.sets.storage import Storage

log = logging.getLogger(__name__)


def matched_names(names: Sequence[str], known: Sequence[str]) -> list[str]:
    """`names`, spelt as in `known` wherever reading would take the two for one class. An exact name wins.

    Names that are apart stay apart.
    """
    found = positions(names, known)
    claims = Counter(found)
    return [known[i] if i >= 0 and claims[i] == 1 else name for name, i in zip(names, found, strict=True)]


def on_scale_of(small: DistilledSet, data: Data) -> Data:
    """`data` with its pixels on the set's scale. It is refused if they cannot be brought there."""
    return Data(small.origin.scale.applied_to_data(data.corpus, small.pixel_range))


def widened(small: DistilledSet, classes: list[str]) -> tuple[Tensor, Tensor]:
    """A set's labels and targets among more classes. Its own centring is undone, and classes it never saw get zero."""
    columns = torch.tensor(positions(small.classes, classes))
    rows = torch.zeros(len(small), len(classes)).index_copy_(1, columns, small.targets + 1 / len(columns))
    return columns[small.labels], rows - 1 / len(classes)


def joint_classes(sets: Sequence[DistilledSet]) -> tuple[list[str], list[list[str]]]:
    """All their classes, and each set's own as they are spelt among those."""
    classes: list[str] = []
    names = []
    for small in sets:
        names.append(matched_names(small.classes, classes))
        classes = list(dict.fromkeys(classes + names[-1]))
    return classes, names


def real_counts(sets: Sequence[DistilledSet], others: Sequence[int] = ()) -> list[list[int] | None]:
    """The real images behind each class of each set. One that cannot tell gets the mean of the rest and `others`."""
    counts = [small.origin.counts or _counts_from_bytes(small) for small in sets]
    known = [count for own in (*counts, others) for count in own or () if count]
    return [
        own or (known and [round(fmean(known))] * len(small.classes)) or None
        for own, small in zip(counts, sets, strict=True)
    ]


def _counts_from_bytes(small: DistilledSet) -> list[int] | None:
    """A set without counts may know the size of its source. Its classes are then taken to be equal."""
    sizes = [part.get("source_bytes") for part in small.parts]
    if not all(isinstance(size, int) and 0 < size < 1 << 53 for size in sizes):
        return None
    image_bytes = math.prod(small.shape) * {255: 1, 65535: 2}.get(round(small.origin.scale.white), 4)
    return [max(1, sum(filter(None, sizes)) // image_bytes // len(small.classes))] * len(small.classes)


def merge_sets(sets: Sequence[DistilledSet], kept: Tensor | None = None, disjoint: bool = False) -> DistilledSet:
    """Return all the examples, with the first set's protocol. The file keeps each part's own codes.

    `kept` has a boolean for each image of the sets in turn. `disjoint` declares that they share no person.
    """
    first, protocol, (classes, names) = sets[0], _joint_protocol(sets), joint_classes(sets)
    for small in sets:
        _check_alike(first, small)
    soft, rows = protocol.recipe.loss == "soft-ce", []
    for small, own in zip(sets, names, strict=True):
        # Among probabilities, labels that were learned for another loss give way to the class.
        learned = None if soft and small.soft_labels is None else small.learned
        rows.append(widened(replace(small, classes=own, learned=learned), classes))
    labels, targets = map(torch.cat, zip(*rows, strict=True))
    order, sizes = labels.argsort(stable=True), [len(small) for small in sets]
    order = order if kept is None else order[kept[order]]
    storage = Storage.joined([(small.as_stored(), len(small)) for small in sets], order)
    origins = [
        (replace(small.origin, counts=counts), own, small.labels.unique().tolist())
        for small, own, counts in zip(sets, names, real_counts(sets), strict=True)
    ]
    remaining = (
        sets if kept is None else [small for small, own in zip(sets, kept.split(sizes), strict=True) if own.any()]
    )
    return DistilledSet(
        classes=classes,
        shape=first.shape,
        storage=storage if kept is None else storage.without_unused(first.shape),
        labels=labels[order],
        learned=targets[order] if any(small.learned is not None for small in remaining) else None,
        whitening=first.whitening,
        pixel_range=(min(small.pixel_range[0] for small in sets), max(small.pixel_range[1] for small in sets)),
        protocol=protocol,
        origin=Origin.joined(origins, classes),
        made_with={
            "method": "merge",
            "ipc": int(labels[order].bincount().max()),
            "parts": [part for small in remaining for part in small.parts],
        },
        privacy=composed([Spend(small.privacy, small.origin.fingerprints) for small in sets], disjoint),
        real=any(small.real for small in sets),
    )


def _check_alike(first: DistilledSet, other: DistilledSet) -> None:
    if other.shape != first.shape:
        raise InputError(
            f"Cannot merge images of shape {list(first.shape)} with {list(other.shape)}. "
            "Distil both at the same --size, from data with the same channels."
        )
    scales = [(small.origin.scale, small.pixel_range) for small in (first, other)]
    if not alike(*scales):
        one, another = (scale.in_words(pixel_range) for scale, pixel_range in scales)
        raise InputError(
            f"Cannot merge a set made from {one} with one made from {another}, as a set has one scale. "
            "Distil both from images with the same transform, and the same bit depth."
        )


def _joint_protocol(sets: Sequence[DistilledSet]) -> Protocol:
    """It mirrors only if every part does, and has soft labels if any part has."""
    protocol = sets[0].protocol
    if any(small.soft_labels is not None for small in sets):
        protocol = protocol.with_soft_labels()
    return protocol.changed(flip=all(small.protocol.recipe.flip for small in sets))


def warn_of_numbers(shared: Sequence[str]) -> None:
    """Two tasks often both count their classes from 0."""
    if numbers := [name for name in shared if name.isdecimal()]:
        log.warning(
            "The classes %s are only numbers, and each is taken to be one class throughout. If these are two tasks "
            "that both count from 0, this fuses them: give the later classes names or numbers of their own.",
            first_few(numbers),
        )


def warn_of_losses(merged: DistilledSet, parts: Sequence[DistilledSet]) -> None:
    """Say what a part had that the merged set has not."""
    by_source = {tuple(part.origin.fingerprints): own for part, own in zip(parts, joint_classes(parts)[1], strict=True)}
    owners = Counter(name for own in by_source.values() for name in own)
    warn_of_numbers([name for name, count in owners.items() if count > 1])
    if not merged.privacy and any(part.privacy for part in parts):
        log.warning("The joined set has no guarantee of privacy. For one, every part must be private, with one unit.")
    if merged.soft_labels is not None and any(part.learned is not None and part.soft_labels is None for part in parts):
        log.warning("The joined set has soft labels, so labels that were learned for a squared error are left out.")
    trainings = ((part.protocol.name, part.protocol.recipe.network, part.protocol.whitening) for part in parts)
    first, *others = (f"{name} ({network}, whitening={how})" for name, network, how in dict.fromkeys(trainings))
    for other in others:
        log.warning("The joined set is for %s, as the first is. A part made for %s may be worth less.", first, other)
