"""Which protocol a set is scored under, and with which networks."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from boildown.core.protocol import BACKBONES, WITNESSES, Protocol, is_backbone
from boildown.networks.hub import Unavailable
from boildown.networks.pretrained import is_from_folder, require
from boildown.sets.distilled import DistilledSet

log = logging.getLogger(__name__)


def protocol_for(name: str | None, small: DistilledSet, flip: bool | None = None) -> Protocol:
    """The set's own, or a named one. A set made for `dc` brings its rate and whitening, as in MTT's paper."""
    own = small.protocol
    chosen = own if name is None else own.swapped_for(name, small.sizes)
    if name == own.name == "dc":
        chosen = replace(chosen.changed(lr=own.recipe.lr), whitening=own.whitening)
    return chosen if flip is None else chosen.changed(flip=flip)


def scored_networks(protocol: Protocol) -> list[Protocol]:
    """A protocol's own, and for pretrained models one more. Someone who gave only folders gets no download."""
    names = protocol.recipe.networks
    if protocol.name != "pretrained" or all(map(is_from_folder, names)):
        return protocol.each_network()
    for witness in [name for name in WITNESSES if name not in names][:1]:
        try:
            require(witness)
            protocol = protocol.changed(network=",".join([*names, witness]))
        except Unavailable as error:
            log.warning("The set is scored only on models that it was made with, which flatters it. %s", error)
    return protocol.each_network()


def judged_networks(made_for: Protocol, scored: list[str]) -> list[str]:
    """Whoever named a model will use that one, so the verdict leaves out the one that was added to it."""
    recipe = made_for.recipe
    own = [name for name in scored if name in recipe.networks]
    added = [name for name in scored if name not in own]
    return own if own and recipe.network != BACKBONES and set(added) <= set(WITNESSES) else scored


def selectors_protocol(protocol: Protocol, scored: Sequence[Protocol], made_for: Protocol) -> Protocol:
    """Whose features a selector compares. Like the set, it gets the models that the set was made with."""
    own = [name for one in scored if (name := one.pretrained_model) and name in made_for.recipe.networks]
    guide = protocol.untuned()
    return guide.changed(network=",".join(own)) if guide.backbone and own else guide


def is_witness(network: str, made_for: Protocol) -> bool:
    """Whether it is a pretrained model that had no part in painting the set."""
    return bool(made_for.backbone) and is_backbone(network) and network not in made_for.recipe.networks
