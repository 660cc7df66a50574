"""Join sets by class name."""

from collections.abc import Sequence

import torch
from torch import Tensor

from boildown.core.errors import InputError
from boildown.core.guarantee import composed
from boildown.sets.distilled import DistilledSet
from boildown.sets.origin import Origin
from boildown.sets.storage import Storage


def widened(small: DistilledSet, classes: list[str]) -> tuple[Tensor, Tensor]:
    """A set's labels and targets among more classes. Its own centring is undone, and classes it never saw get zero."""
    position = {name: i for i, name in enumerate(classes)}
    columns = torch.tensor([position[name] for name in small.classes])
    rows = torch.zeros(len(small), len(classes)).index_copy_(1, columns, small.targets + 1 / len(columns))
    return columns[small.labels], rows - 1 / len(classes)


def merge_sets(sets: Sequence[DistilledSet]) -> DistilledSet:
    """Return all the examples, with the first set's protocol and whitening. The file keeps each part's own codes."""
    first = sets[0]
    for other in sets[1:]:
        if other.shape != first.shape:
            raise InputError(
                f"Cannot merge images of shape {list(first.shape)} with {list(other.shape)}. "
                "Distil both at the same --size, from data with the same channels."
            )
    classes = list(dict.fromkeys(name for small in sets for name in small.classes))
    labels, targets = (torch.cat(parts) for parts in zip(*(widened(small, classes) for small in sets), strict=True))
    order = labels.argsort(stable=True)
    learned = targets[order] if any(small.learned is not None for small in sets) else None
    parts = [part for small in sets for part in small.made_with.get("parts", [small.made_with])]
    return DistilledSet(
        classes=classes,
        shape=first.shape,
        **Storage.joined([(small.as_stored(), len(small)) for small in sets], order).fields(first.shape),
        labels=labels[order],
        learned=learned,
        whitening=first.whitening,
        pixel_range=(min(small.pixel_range[0] for small in sets), max(small.pixel_range[1] for small in sets)),
        protocol=first.protocol,
        origin=Origin.joined(
            [(small.origin, small.classes, small.labels.unique().tolist()) for small in sets], classes
        ),
        made_with={"method": "merge", "ipc": int(labels.bincount().max()), "parts": parts},
        privacy=composed([small.privacy for small in sets]),
    )
