"""Join sets by class name, and bring new data into line with a set."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from boildown.core.errors import InputError
from boildown.core.guarantee import composed
from boildown.core.protocol import Protocol
from boildown.data.classes import positions
from boildown.data.dataset import Data
from boildown.data.rescaling import alike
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


def merge_sets(sets: Sequence[DistilledSet]) -> DistilledSet:
    """Return all the examples, with the first set's protocol. The file keeps each part's own codes."""
    first, protocol = sets[0], _joint_protocol(sets)
    classes: list[str] = []
    names = []
    for small in sets:
        _check_alike(first, small)
        names.append(matched_names(small.classes, classes))
        classes = list(dict.fromkeys(classes + names[-1]))
    soft, rows = protocol.recipe.loss == "soft-ce", []
    for small, own in zip(sets, names, strict=True):
        # Among probabilities, labels that were learned for another loss give way to the class.
        learned = None if soft and small.soft_labels is None else small.learned
        rows.append(widened(replace(small, classes=own, learned=learned), classes))
    labels, targets = map(torch.cat, zip(*rows, strict=True))
    order = labels.argsort(stable=True)
    origins = [(small.origin, own, small.labels.unique().tolist()) for small, own in zip(sets, names, strict=True)]
    parts = [part for small in sets for part in small.made_with.get("parts", [small.made_with])]
    return DistilledSet(
        classes=classes,
        shape=first.shape,
        storage=Storage.joined([(small.as_stored(), len(small)) for small in sets], order),
        labels=labels[order],
        learned=targets[order] if any(small.learned is not None for small in sets) else None,
        whitening=first.whitening,
        pixel_range=(min(small.pixel_range[0] for small in sets), max(small.pixel_range[1] for small in sets)),
        protocol=protocol,
        origin=Origin.joined(origins, classes),
        made_with={"method": "merge", "ipc": int(labels.bincount().max()), "parts": parts},
        privacy=composed([small.privacy for small in sets]),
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


def warn_of_losses(merged: DistilledSet, parts: Sequence[DistilledSet]) -> None:
    """Say what a part had that the merged set has not."""
    if not merged.privacy and any(part.privacy for part in parts):
        log.warning("The joined set has no guarantee of privacy. For one, every part must be private, with one unit.")
    if merged.soft_labels is not None and any(part.learned is not None and part.soft_labels is None for part in parts):
        log.warning("The joined set has soft labels, so labels that were learned for a squared error are left out.")
    trainings = ((part.protocol.name, part.protocol.recipe.network, part.protocol.whitening) for part in parts)
    first, *others = (f"{name} ({network}, whitening={how})" for name, network, how in dict.fromkeys(trainings))
    for other in others:
        log.warning("The joined set is for %s, as the first is. A part made for %s may be worth less.", first, other)
