"""Which protocol a set is scored under."""

from dataclasses import replace

from boildown.core.protocol import Protocol, named
from boildown.sets.distilled import DistilledSet


def protocol_for(name: str | None, small: DistilledSet, flip: bool | None = None) -> Protocol:
    """The set's own, or a named one. A set made for `dc` brings its rate and whitening, as in MTT's paper."""
    own = small.protocol
    chosen = own if name is None else named(name, small.sizes).with_labels_of(own)
    if chosen.name == "plain":  # One ruler scores every set, whenever it was made.
        chosen = chosen.changed(steps_grow=True)
    if name == own.name == "dc":
        chosen = replace(chosen.changed(lr=own.recipe.lr), whitening=own.whitening)
    return chosen if flip is None else chosen.changed(flip=flip)
