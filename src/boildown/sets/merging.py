"""Join sets by class name."""

from collections.abc import Sequence

import torch

from boildown.core.errors import InputError
from boildown.sets.distilled import DistilledSet, Origin


def merge_sets(sets: Sequence[DistilledSet]) -> DistilledSet:
    """Return all the examples as plain pixels, with the first set's recipe and whitening."""
    first = sets[0]
    for other in sets[1:]:
        if other.shape != first.shape:
            raise InputError(
                f"Cannot merge images of shape {list(first.shape)} with {list(other.shape)}. "
                "Distil both at the same --size, from data with the same channels."
            )
    classes = list(dict.fromkeys(name for small in sets for name in small.classes))
    position = {name: i for i, name in enumerate(classes)}
    columns = [torch.tensor([position[name] for name in small.classes]) for small in sets]
    labels = torch.cat([own[small.labels] for own, small in zip(columns, sets, strict=True)])
    order = labels.argsort(stable=True)
    learned = None
    if any(small.learned is not None for small in sets):
        # Undo each set's own centring, give classes that it never saw a zero, and centre again.
        rows = [
            torch.zeros(len(small), len(classes)).index_copy_(1, own, small.targets + 1 / len(own))
            for own, small in zip(columns, sets, strict=True)
        ]
        learned = torch.cat(rows)[order] - 1 / len(classes)
    return DistilledSet(
        classes=classes,
        shape=first.shape,
        form="pixels",
        codes={"images": torch.cat([small.images for small in sets])[order]},
        labels=labels[order],
        learned=learned,
        whitening=first.whitening,
        pixel_range=(min(small.pixel_range[0] for small in sets), max(small.pixel_range[1] for small in sets)),
        recipe=first.recipe,
        origin=_origin(sets, classes),
        made_with={"method": "merge", "ipc": int(labels.bincount().max()), "parts": [s.made_with for s in sets]},
    )


def _origin(sets: Sequence[DistilledSet], classes: list[str]) -> Origin:
    """An image stays held out only if every set with its class held it out."""
    fingerprints = list(dict.fromkeys(mark for small in sets for mark in small.origin.fingerprints))
    if all(small.origin.holdout is None for small in sets):
        return Origin(fingerprints, None)
    lowest: dict[str, int] = {}
    for small in sets:
        for name, threshold in zip(small.classes, small.origin.holdout or [0] * len(small.classes), strict=True):
            lowest[name] = min(threshold, lowest.get(name, threshold))
    return Origin(fingerprints, [lowest[name] for name in classes])
