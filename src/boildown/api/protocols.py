"""Which protocol a set is made for, and how large it is by default. `distill`, `prune` and `inspect` ask here.

Needs no torch.
"""

import statistics
from collections.abc import Sequence

from boildown.api.options import DEFAULT_IPC
from boildown.core.errors import InputError
from boildown.data.sizes import Size

_PHOTO_SIZE = (224, 224)


def protocol_name(
    photos: bool,
    named: str | None = None,
    pretrained_network: bool | None = None,
    memory: str | None = None,
    authors: str | None = None,
) -> str:
    """The protocol that the user named, or the memory's, or the network's, or the method's authors', or the data's.

    Args:
        photos: Whether the images are larger than small networks take.
        pretrained_network: Whether --network names pretrained models; None if it names nothing.
    """
    if named == "finetune":
        raise InputError(
            "finetune scores a set, and the sets for it are those made for pretrained. Make this one with --protocol "
            "pretrained, and then pass --protocol finetune to evaluate."
        )
    if memory and named not in (None, memory):
        raise InputError(f"The memory was made for {memory}, and a set has one protocol. Leave --protocol out.")
    name = named or memory or ("pretrained" if pretrained_network else authors or ("pretrained" if photos else "plain"))
    if pretrained_network and name != "pretrained":
        remedy = "Leave --protocol out" if named else "The memory was made for that, so leave --network out"
        raise InputError(f"The {name} protocol trains its own networks, and takes no pretrained model. {remedy}.")
    if pretrained_network is False and name == "pretrained":
        if named or memory:
            raise InputError("The pretrained protocol needs pretrained models. Give --network as hf:OWNER/MODEL.")
        raise InputError(
            "These are photos, which get pictures for pretrained models, named as --network hf:OWNER/MODEL. To train "
            "this network on them instead, pass --protocol plain and the --size that it should get."
        )
    return name


def photo_size(protocol: str) -> Size | None:
    """The size at which photos are read, unless the user names one. None leaves them to the reader's default."""
    return _PHOTO_SIZE if protocol == "pretrained" else None


def default_ipc(counts: Sequence[int]) -> int:
    """Ten, or a tenth of a typical class if that is less."""
    return max(1, min(DEFAULT_IPC, round(statistics.median(counts) / 10)))
