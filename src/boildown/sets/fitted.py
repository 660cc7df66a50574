"""Keep trained networks in the cache, so that a second `predict` from one set need not train again."""

import logging
from contextlib import suppress
from copy import copy
from dataclasses import asdict

from boildown.core import tensorfile
from boildown.core.errors import InputError
from boildown.core.files import cache_folder, digest
from boildown.core.hardware import Hardware
from boildown.core.task import NetworkFactory
from boildown.networks.catalogue import ARCHITECTURES
from boildown.sets.distilled import DistilledSet
from boildown.training.classifier import Classifier

log = logging.getLogger(__name__)
_CACHE_VERSION = 1  # Raise it when a network or its training changes.


def fitted(small: DistilledSet, network: str | NetworkFactory | None, seed: int, device: str) -> Classifier:
    """What `fit` gives. Only built-in networks are kept, since no other name says what a network is."""
    name = small.protocol.recipe.networks[0] if network is None else network
    if small.protocol.backbone or not (isinstance(name, str) and name in ARCHITECTURES):
        return small.fit(network, seed=seed, device=device)
    hardware, whitening = Hardware.detect(device), {key: part.tolist() for key, part in small.whitening.items()}
    examples = small.digest(), small.labels.tolist(), small.pixel_range, whitening
    training = asdict(small.protocol), name, seed, hardware.device.type, hardware.bf16, _CACHE_VERSION
    path = cache_folder("models") / f"{digest(examples, training)}.safetensors"
    with suppress(InputError):
        kept = tensorfile.read(path, "model", 1)
        blank = copy(small)
        blank.protocol = small.protocol.changed(steps=0, epochs=0, steps_by_size=False, schedule="constant")
        model = blank.fit(network, teacher=False, seed=seed, device=device)
        model.model.load_state_dict(kept["weights"])
        model.temperature = kept["temperature"]
        log.info("Using the network that an earlier call trained on this set.")
        return model
    model = small.fit(network, seed=seed, device=device)
    weights = {key: part.cpu().contiguous() for key, part in model.model.state_dict().items()}
    tensorfile.write(path, "model", 1, {"weights": weights, "temperature": model.temperature})
    return model
