"""Keep trained networks in the cache, so that a second `predict` from one set need not train again."""

import logging
from contextlib import suppress
from dataclasses import asdict

from torch import Generator

from boildown.core import tensorfile
from boildown.core.errors import InputError
from boildown.core.files import cache_folder, digest
from boildown.core.hardware import Hardware
from boildown.core.task import NetworkFactory
from boildown.networks.catalogue import ARCHITECTURES
from boildown.ops.whitening import Whitening
from boildown.sets.distilled import DistilledSet
from boildown.training.classifier import Classifier
from boildown.training.preparation import prepare
from boildown.training.untrained import untrained_model

log = logging.getLogger(__name__)
_CACHE_VERSION = 2  # Raise it when a network or its training changes.


def fitted(small: DistilledSet, network: str | NetworkFactory | None, seed: int, device: str) -> Classifier:
    """What `fit` gives. Only built-in networks are kept, since no other name says what a network is."""
    name = small.protocol.recipe.networks[0] if network is None else network
    if small.protocol.backbone or not (isinstance(name, str) and name in ARCHITECTURES):
        return small.fit(network, seed=seed, device=device)
    hardware, whitening = Hardware.detect(device), {key: part.tolist() for key, part in small.whitening.items()}
    examples = small.digest(), small.labels.tolist(), small.pixel_range, whitening
    training = asdict(small.protocol), name, seed, hardware.device.type, hardware.bf16, _CACHE_VERSION
    file = f"{digest(examples, training)}.safetensors"
    with suppress(InputError, OSError):
        kept, protocol = (
            tensorfile.read(cache_folder("models") / file, "model", 1),
            small.protocol.changed(network=name),
        )
        model = untrained_model(protocol, small.shape, len(small.classes), hardware, Generator(), {})
        model.load_state_dict(kept["weights"])
        log.info("Using the network that an earlier call trained on this set.")
        preparation = prepare(protocol, Whitening(small.whitening), small.pixel_range, hardware, {})
        return Classifier(preparation, model, small.classes, small.reading, kept["temperature"])
    trained = small.fit(network, seed=seed, device=device)
    try:
        kept = {"weights": trained.model.state_dict(), "temperature": trained.temperature}
        tensorfile.write(cache_folder("models") / file, "model", 1, kept)
    except (InputError, OSError) as error:
        log.warning("The network could not be kept, so the next call will train it again. %s", error)
    return trained
