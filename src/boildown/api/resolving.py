"""Decide, once, the protocol of a run and the settings that go with it."""

import logging
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from boildown.api.options import DEFAULT_IPC
from boildown.core.contracts import Method, MethodSettings
from boildown.core.errors import InputError, choose
from boildown.core.protocol import BACKBONES, Protocol, Sizes, is_backbone, named
from boildown.core.settings import Settings
from boildown.core.task import Task
from boildown.data.dataset import Data
from boildown.inits import INITS
from boildown.methods.cost import painting_steps
from boildown.networks.hub import Unavailable
from boildown.networks.pretrained import require
from boildown.samplers import SAMPLERS
from boildown.sets.distilled import DistilledSet
from boildown.training.statistics import is_mirror_safe

log = logging.getLogger(__name__)
_OPTIONS = {"ipc", "bytes", "time", "method", "form", "preset", "protocol", "boost"}
_OPTIONS |= {"size", "seed", "device", "test", "output"}


def default_protocol(method: type[Method] | None, preset: str, overrides: Mapping[str, Any]) -> str:
    """The method's own, unless that is `plain` and the user asks for what a PNG file cannot hold."""
    name = method.default_protocol(preset) if method else "plain"
    asked = MethodSettings().updated(MethodSettings().own(overrides))
    if name == "plain" and (beyond := _beyond_eight_bits(asked) + ["label_lr"] * asked.changes_labels):
        log.info("The setting %s goes beyond plain pixels and labels, so the set is made for quick.", beyond[0])
        return "quick"
    return name


def default_ipc(counts: Sequence[int]) -> int:
    """Ten, or a tenth of a typical class if that is less."""
    return max(1, min(DEFAULT_IPC, round(statistics.median(counts) / 10)))


def available_backbones() -> str | None:
    """Those of the default models that can be had."""
    found = []
    for name in BACKBONES.split(","):
        try:
            require(name)
            found.append(name)
        except Unavailable as error:
            log.warning("%s", error)
    return ",".join(found) or None


def protocol_of(name: str, network: str | None, data: Data, ipc: int, memory: DistilledSet | None) -> Protocol:
    """New classes are made for their memory's protocol. Images are mirrored only if their classes survive it."""
    sizes = Sizes(data.shape[0], len(data.classes), ipc)
    protocol = memory.protocol if memory else named(name, sizes)
    if network:
        protocol = protocol.with_network(network, named("quick", sizes))
    return protocol if memory else protocol.changed(flip=protocol.recipe.flip and is_mirror_safe(data.train))


def suited(preset: MethodSettings, task: Task, authors_protocol: bool) -> MethodSettings:
    """A preset, less whatever the protocol has no room for."""
    protocol = task.protocol
    if not authors_protocol:
        preset = replace(preset, whitening="auto")
    if protocol.eight_bit:
        preset = replace(preset, clamp=True)
    if protocol.backbone:  # The method only blends features. Length and step size are those of painting.
        at_once = 8 if task.hardware.device.type == "cpu" else 64
        preset = replace(preset, steps=painting_steps(task, at_once), image_lr=0.07, decay=0.1, max_examples=at_once)
        preset = replace(preset, network=protocol.recipe.network, features="network", whitening="auto", init="centres")
    if protocol.hard_labels or task.classes > task.values:  # Labels would be lost, or would outweigh the images.
        preset = replace(preset, label_lr=0.0)
    return preset


def overridden(
    name: str, method: type[Method], settings: MethodSettings, form: Settings, overrides: Mapping[str, Any]
) -> MethodSettings:
    """Apply the user's settings to the method's, and refuse any that neither it nor the form can work with."""
    for key in overrides:
        if key in _OPTIONS:
            raise InputError(f"{key} is an option, not a setting. Pass it as --{key}.")
        choose(f"{name} setting", key, settings.values() | form.values())
    settings = settings.updated(settings.own(overrides))
    choose("init", settings.init, INITS)
    choose("sampler", settings.sampler, SAMPLERS)
    if settings.sampler == "loss" and not method.gives_scores:
        raise InputError(
            f"{name} draws no real batches that it could score, so the loss sampler (part of --boost) "
            f"has no meaning for it. Use --init {method.boost_init} alone."
        )
    if settings.label_lr and not method.learns_labels:
        raise InputError(f"{name} gives labels no gradient. Leave label_lr at 0.")
    if "," in settings.network and not (method.mixes_networks or is_backbone(settings.network)):
        raise InputError(f"{name} uses one architecture. Name a single network.")
    form.updated(form.own(overrides))
    return settings


def agreed(protocol: Protocol, settings: MethodSettings) -> tuple[Protocol, MethodSettings]:
    """Let the `whitening` setting change the protocol, and refuse settings whose work the protocol would throw away."""
    remedy = "Leave that setting out, or pass --protocol quick."
    if protocol.eight_bit and (beyond := _beyond_eight_bits(settings)):
        raise InputError(f"{protocol.name} trains on 8-bit pixels as they are, which rules out {beyond[0]}. {remedy}")
    if protocol.hard_labels and settings.changes_labels:
        raise InputError(f"{protocol.name} trains on hard labels, so learned ones would be lost. {remedy}")
    whitening = protocol.whitening if settings.whitening == "auto" else settings.whitening
    return replace(protocol, whitening=whitening), replace(settings, whitening=whitening)


def _beyond_eight_bits(settings: MethodSettings) -> list[str]:
    whitened = settings.whitening not in ("auto", "none")
    return [f"whitening={settings.whitening}"] * whitened + ["clamp=false"] * (not settings.clamp)
