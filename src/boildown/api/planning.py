"""From options and data to a plan: first the protocol, then the maker, then its settings."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Generator

from boildown.api.options import DEFAULT_IPC
from boildown.api.protocols import default_ipc, photo_size, protocol_name
from boildown.core.contracts import Method
from boildown.core.errors import InputError, choose
from boildown.core.hardware import Hardware
from boildown.core.past import Past
from boildown.core.plugins import import_object
from boildown.core.protocol import BACKBONES, PROTOCOLS, Protocol, Sizes, is_backbone, named, pretrained
from boildown.core.task import NetworkFactory, Task
from boildown.data.corpus import Corpus
from boildown.data.dataset import Data
from boildown.data.sizes import Size
from boildown.data.source import open_source
from boildown.data.units import open_private
from boildown.engine.budget import Budget
from boildown.engine.distilling import Distilling
from boildown.engine.memory import as_in_memory, past_of
from boildown.engine.painting.maker import Painting
from boildown.engine.plan import Choices, Maker, Plan
from boildown.engine.selecting import Selecting
from boildown.forms import FORMS
from boildown.inits import REAL_STARTS
from boildown.methods import METHODS
from boildown.networks.catalogue import resolve_network
from boildown.networks.hub import Unavailable
from boildown.networks.pretrained import require
from boildown.training.statistics import is_mirror_safe
from boildown.training.untrained import untrained_model

log = logging.getLogger(__name__)

LEAST_PAINTED_IPC = 40
MAX_BUDGET_VALUES = 1 << 30
MethodOption = str | type[Method] | None


def default_maker(protocol: str, ipc: int | None, choices: Choices) -> Maker[Any]:
    """FRePo is best at a few small images a class, and then stalls. It also takes what painting cannot act on."""
    if protocol == "plain" and (ipc or 0) >= LEAST_PAINTED_IPC and not (choices.growing or choices.has_only_past):
        with suppress(InputError):
            Painting().check(choices, protocol)
            return Painting()
    return maker_for("paint" if protocol == "pretrained" else "frepo")


def maker_for(method: MethodOption) -> Maker[Any]:
    """The one place where a way of making a set is found. None stands for FRePo."""
    method = "frepo" if method is None else method
    if isinstance(method, str) and ":" not in method:
        makers: dict[str, Maker[Any]] = {name: Distilling(name, found) for name, found in METHODS.items()}
        return choose(
            "method", method, makers | {"paint": Painting()} | {name: Selecting(name) for name in REAL_STARTS}
        )
    found = import_object(method) if isinstance(method, str) else method
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"{method!r} is not a method. Give a name, or a subclass of boildown.extend.Method.")
    return Distilling(next((name for name, known in METHODS.items() if known is found), f"own:{found.__name__}"), found)


@dataclass(frozen=True)
class Request:
    """What the user asked for. Reading the data settles `photos`, `backbones` and an `ipc` that was left out."""

    ipc: int | None
    maker: Maker[Any] | None  # None leaves it to the protocol.
    protocol: str | None
    choices: Choices
    factories: dict[str, NetworkFactory]
    seed: int
    hardware: Hardware
    growing: bool = False  # Whether the user said so.
    photos: bool = False
    backbones: str = BACKBONES  # Those of the default models that can be had.

    @staticmethod
    def of(
        ipc: int | None,
        method: MethodOption,
        settings: Mapping[str, Any],
        *,
        protocol: str | None = None,
        seed: int = 0,
        device: str = "auto",
        **options: Any,
    ) -> Request:
        """Finds most mistakes before the data is read. `options` are the other fields of `Choices`."""
        settings, maker = dict(settings), None if method is None else maker_for(method)
        name, factories = resolve_network(settings.pop("network")) if "network" in settings else (None, {})
        choices = _with_memory(Choices(settings=settings, network=name, **options))
        choose("preset", choices.preset, {"fast": 0, "paper": 0})
        choose("protocol", protocol or "plain", PROTOCOLS)
        choose("form", choices.form, FORMS)
        if choices.seconds is not None and "steps" in settings:
            raise InputError("--time and --steps both set the length of the run. Give one of them.")
        hardware = Hardware.detect(device, str(settings.get("precision", "auto")).strip())
        if ipc is None and (choices.memory or choices.private):  # A private run must not look at the classes' sizes.
            ipc = choices.memory.sizes.ipc if choices.memory else DEFAULT_IPC
        request = Request(ipc, maker, protocol, choices, factories, seed, hardware, options.get("growing", False))
        try:
            request.checked()
        except InputError as refusal:
            try:
                replace(request, photos=True).checked()
            except InputError:
                raise refusal from None
        return request

    def checked(self) -> tuple[str, Maker[Any]]:
        """The protocol's name, and the maker, which has accepted the choices."""
        name = self._protocol_name()
        maker = self.maker or default_maker(name, self.ipc, self.choices)
        maker.check(self.choices, name)
        return name, maker

    def read(self, data: Any, size: Size | None, test: Any, hold_out: bool = True) -> tuple[Request, Data]:
        """Read the data on every rank. What the request left to the data is settled in the one that is returned."""
        memory, world = self.choices.memory, self.hardware.world
        size = size or (memory.shape[1:] if memory else None)
        opened = partial(open_private, hold_out=hold_out) if self.choices.private else open_source

        def at(size: Size | None, for_photos: Size | None) -> Corpus:
            return opened(data, size, test, memory is not None, for_photos)

        for_small, for_photos = self._protocol_name(), self._name_for_photos()
        corpus = at(size, photo_size(for_photos))
        if corpus.rescaled and not (corpus.large or size or isinstance(data, Data)) and photo_size(for_small):
            corpus = at(photo_size(for_small), None)  # Small pictures of mixed sizes would be thumbnails.
        if corpus.large and corpus.rescaled and not corpus.photos and self.factories and not isinstance(data, Data):
            raise InputError(
                f"These photos would reach your network at {corpus.shape[2]}x{corpus.shape[1]} px. Pass the --size "
                "that it should get, such as 224 for a pretrained model."
            )
        request = replace(self, photos=corpus.photos)
        if request.checked()[0] != for_small:  # The user did not ask for pretrained models, so they may be missing.
            request = replace(request, backbones=world.lead(_available_backbones))
            if not request.backbones:
                log.warning("No pretrained model can be had, so the set is made for the plain protocol.")
                request, corpus = self, at(size, None)
        if self.ipc is None:
            request = replace(request, ipc=default_ipc(corpus.counts("train")))
        source = as_in_memory(corpus, memory) if memory else Data(corpus)
        if len(set(world.gather(source.train.fingerprint))) > 1:
            raise InputError("The processes read different data. Give every machine the same copy of it.")
        return request, source

    def for_release(self, backbones: str | None) -> Request:
        """A release that exists settles what the data would have."""
        return replace(self, photos=bool(backbones), backbones=backbones or self.backbones)

    def with_past(self, data: Data, counts: Sequence[int]) -> Request:
        """Settle what a memory is to the data, which has `counts` real images."""
        memory = self.choices.memory
        if memory is None:
            return self
        shared = set(data.classes) & set(memory.classes)
        return self.beside(data, past_of([memory], data.classes, counts, self.ipc or DEFAULT_IPC) if shared else None)

    def beside(self, data: Data, past: Past | None) -> Request:
        """The set grows unless the data has just the classes of a memory that does not."""
        memory = self.choices.memory
        assert memory is not None
        growing = self.growing or set(data.classes) != set(memory.classes)
        growing = growing or any(part.get("growing") for part in memory.parts)
        return replace(self, choices=replace(self.choices, past=past, growing=growing))

    def task(self, data: Data) -> Task:
        ipc, counts = self.ipc or DEFAULT_IPC, tuple(data.corpus.counts("train"))
        return Task(data.shape, counts, ipc, self.hardware, self._protocol(data, ipc), self.seed, self.factories)

    def plan(self, data: Data) -> Plan[Any]:
        choices, task, budget = self.choices, self.task(data), None
        maker = self.checked()[1]
        if choices.bytes:
            budget = Budget.of(
                choices.bytes,
                task,
                data.classes,
                choices.memory,
                FORMS[choices.form],
                choices.preset,
                choices.settings,
                choices.seconds,
                None if choices.private else len(data.train),
                choices.soft_labels,
            )
            task = replace(task, ipc=budget.ipc)
        if not isinstance(maker, Selecting) and task.examples * task.values > MAX_BUDGET_VALUES:
            raise InputError(
                f"ipc={task.ipc} asks for {task.examples * task.values:,} stored values, past the limit of "
                f"{MAX_BUDGET_VALUES:,}. Lower --ipc or --size."
            )
        if choices.network and not task.protocol.backbone:  # A maker may not build it, and a mistake should show now.
            untrained_model(task.protocol, task.shape, task.classes, task.hardware, Generator(), task.factories)
        return maker.plan(task, choices, data, budget)

    def _protocol_name(self) -> str:
        memory, network = self.choices.memory, self.choices.network
        remembered = None if memory is None else "pretrained" if memory.protocol.backbone else memory.protocol.name
        authors = (self.maker or maker_for(None)).authors_protocol(self.choices.preset)
        return protocol_name(self.photos, self.protocol, is_backbone(network) if network else None, remembered, authors)

    def _name_for_photos(self) -> str:
        """A network that photos would rule out is refused once they are found."""
        return replace(self, photos=True, choices=replace(self.choices, network=self._models()))._protocol_name()

    def _models(self) -> str | None:
        return network if (network := self.choices.network) and is_backbone(network) else None

    def _protocol(self, data: Data, ipc: int) -> Protocol:
        """Images are mirrored only if their classes survive it, and those of any memory."""
        choices, name, memory = self.choices, self._protocol_name(), self.choices.memory
        if memory:
            protocol = memory.protocol
        elif name == "pretrained":
            protocol = pretrained(choices.network or self.backbones).changed(flip=True)
        else:
            protocol = named(name, Sizes(data.shape[0], len(data.classes), ipc))
            protocol = protocol.changed(network=choices.network) if choices.network else protocol
        if choices.soft_labels and not (protocol.hard_labels or memory):
            raise InputError(f"Sets for {name} have learned labels already. Leave --soft-labels or --protocol out.")
        if choices.flip is not None and protocol.recipe.augment == "none" and name != "pretrained":
            raise InputError(f"{name} never augments, so it cannot mirror. Leave --flip and --no-flip out.")
        flip = choices.flip
        if flip is None:
            flip = protocol.recipe.flip and (choices.has_only_past or is_mirror_safe(data.train))
        if choices.soft_labels:  # They are added at the end. Until then, each image has its class.
            protocol = replace(protocol.changed(loss="ce"), hard_labels=True)
        return protocol.changed(flip=flip)


def _with_memory(choices: Choices) -> Choices:
    """A memory makes the set a growing one of its own kind. Whatever would contradict it is refused."""
    memory = choices.memory
    if choices.growing or memory:
        for form in (choices.form, memory.form if memory else "pixels"):
            if choose("form", form, FORMS).compact:
                raise InputError(
                    f"A growing set is stored as pixels, and those of the form {form} would exceed the budget. "
                    "Make every stage with --form pixels, or make separate sets and join them with merge."
                )
    if memory is None:
        return choices
    recipe, soft = memory.protocol.recipe, memory.soft_labels is not None
    if choices.network not in (None, recipe.network):
        raise InputError(f"The memory was made for {recipe.network}, and a set has one network. Leave --network out.")
    if choices.flip and not recipe.flip:
        raise InputError("The memory's classes are not mirrored, so the set cannot be. Leave --flip out.")
    if choices.soft_labels and not soft:
        raise InputError("The memory has no soft labels, and its data is not at hand. Leave --soft-labels out.")
    if choices.private and not memory.privacy:
        raise InputError(
            "The memory is not private, so a set that holds it would have no guarantee. Make the memory with "
            "--epsilon too, or leave --epsilon out."
        )
    if memory.privacy and not choices.private:
        raise InputError(
            "The memory is private, and would lose its guarantee beside images that are not. Add --epsilon, or "
            "distil the new data alone and join the two sets with merge."
        )
    return replace(choices, growing=True, soft_labels=soft)


def _available_backbones() -> str:
    found = []
    for name in BACKBONES.split(","):
        try:
            require(name)
            found.append(name)
        except Unavailable as error:
            log.warning("%s", error)
    return ",".join(found)
