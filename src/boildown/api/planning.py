"""Turn names and options into a plan, refusing what cannot work."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from boildown.api import resolving
from boildown.api.options import DEFAULT_IPC
from boildown.core.contracts import Method, MethodSettings
from boildown.core.errors import InputError, choose, first_few
from boildown.core.hardware import Hardware
from boildown.core.plugins import import_object
from boildown.core.protocol import BACKBONE_PREFIX, PHOTO_SIZE, PROTOCOLS, is_backbone
from boildown.core.task import NetworkFactory, Task
from boildown.data.dataset import Data
from boildown.data.generated import StandIn
from boildown.data.sizes import Size
from boildown.data.source import open_source
from boildown.engine.budget import Budget
from boildown.engine.memory import all_classes
from boildown.engine.pairings import paper_pairing
from boildown.engine.plan import Plan
from boildown.forms import FORMS
from boildown.inits import SELECTORS
from boildown.methods import METHODS
from boildown.networks.catalogue import resolve_network
from boildown.ops.likeness import CROWD
from boildown.sets.distilled import DistilledSet

log = logging.getLogger(__name__)
MAX_BUDGET_VALUES = 1 << 30
_FOR_ANY_PROTOCOL = {"steps", "init", "sampler", "precision"}


@dataclass(frozen=True)
class Request:
    """What the user asked for, before any data has been read."""

    ipc: int | None  # None leaves it to the data.
    seconds: float | None
    method_name: str
    method: type[Method] | None
    form: str
    preset: str
    protocol: str | None  # The one that the user named.
    overrides: Mapping[str, Any]
    factories: dict[str, NetworkFactory]
    seed: int
    hardware: Hardware
    bytes: int | None = None  # A budget for the file, from which `ipc` then follows.
    backbones: str | None = None  # Those of the default models that can be had, if photos called for them.

    @staticmethod
    def of(
        ipc: int | None,
        method: str | type[Method],
        overrides: Mapping[str, Any],
        *,
        seconds: float | None = None,
        form: str = "pixels",
        preset: str = "fast",
        protocol: str | None = None,
        boost: bool = False,
        seed: int = 0,
        device: str = "auto",
        bytes: int | None = None,
    ) -> "Request":
        """Finds most mistakes before the data is read."""
        name, method_type = resolve_method(method)
        choose("preset", preset, {"fast": 0, "paper": 0})
        choose("protocol", protocol or "plain", PROTOCOLS)
        form_type, overrides = choose("form", form, FORMS), dict(overrides)
        factories: dict[str, NetworkFactory] = {}
        if "network" in overrides:
            overrides["network"], factories = resolve_network(overrides["network"])
        if protocol == "pretrained" and not is_backbone(overrides.get("network", BACKBONE_PREFIX)):
            raise InputError("The pretrained protocol needs pretrained models. Give --network as hf:OWNER/MODEL.")
        if method_type is None and (boost or form != "pixels" or overrides.keys() - {"features", "steps", "network"}):
            raise InputError(
                f"{name} picks real images and learns nothing, so it takes features or a network, but no form, "
                f"init, sampler or boost. To start a method from its picks, use --init {name}."
            )
        if boost and method_type:
            overrides = {"init": method_type.boost_init, "sampler": "loss"} | overrides
        if seconds is not None and "steps" in overrides:
            raise InputError("--time and --steps both set the length of the run. Give one of them.")
        hardware = Hardware.detect(device, str(overrides.get("precision", "auto")).strip())
        if method_type and method_type.settings_type:
            resolving.overridden(name, method_type, method_type.settings_type(), form_type.settings_type(), overrides)
        return Request(
            ipc, seconds, name, method_type, form, preset, protocol, overrides, factories, seed, hardware, bytes
        )

    def read(self, data: Any, size: Size | None, test: Any, memory: DistilledSet | None) -> tuple["Request", Data]:
        """Read the data on every rank. What the request left to the data is settled in the one that is returned."""
        size, request = size or (memory.shape[1:] if memory else None), self
        asked = self.protocol == "pretrained" or is_backbone(self.overrides.get("network", ""))
        by_default = not (asked or size) and self._suits_photos()
        photo_size = PHOTO_SIZE if asked or by_default else None
        corpus = open_source(data, size, test, memory is not None, photo_size)
        if asked and corpus.rescaled and not (corpus.large or size or isinstance(data, Data)):
            corpus = open_source(data, PHOTO_SIZE, test)  # Small pictures of mixed sizes would be thumbnails.
        if by_default and corpus.photos:
            if backbones := self.hardware.world.lead(resolving.available_backbones):
                request = replace(self, protocol="pretrained", backbones=backbones)
            else:
                log.warning("No pretrained model can be had, so the set is made for the plain protocol.")
                corpus = open_source(data, size, test) if corpus.rescaled else corpus
        if self.ipc is None:
            request = replace(request, ipc=resolving.default_ipc(corpus.counts("train")))
            if request.ipc != DEFAULT_IPC:
                log.info("The classes are small, so each gets %d. --ipc sets another number of images.", request.ipc)
        if memory and memory.shape != corpus.shape:
            raise InputError(
                f"The memory's images have shape {list(memory.shape)}, but the data's have {list(corpus.shape)}. "
                "Leave --size out, and give data with the same channels."
            )
        source = Data(corpus)
        if len(set(self.hardware.world.gather(source.train.fingerprint))) > 1:
            raise InputError("The processes read different data. Give every machine the same copy of it.")
        return request, source

    def _suits_photos(self) -> bool:
        """Whether nothing was asked for that a set for pretrained models would not have."""
        if self.protocol or self.bytes or self.form != "pixels" or self.overrides.keys() - _FOR_ANY_PROTOCOL:
            return False
        return self.method is None or self.method.default_protocol(self.preset) == "plain"

    def plan(self, data: Data, memory: DistilledSet | None = None, growing: bool = False) -> Plan:
        if memory and self.protocol not in (None, memory.protocol.name):
            raise InputError(
                f"The memory was made for {memory.protocol.name}, and a set has one protocol. Leave --protocol out."
            )
        for name in [self.form] * (growing or memory is not None) + ([memory.form] if memory else []):
            if FORMS[name].compact:
                raise InputError(
                    f"A growing set is stored as pixels, and those of the form {name} would exceed the budget. "
                    "Make every stage with --form pixels, or make separate sets and join them with merge."
                )
        default = resolving.default_protocol(
            self.method, self.preset, {} if self.protocol or memory else self.overrides
        )
        ipc, network = self.ipc or DEFAULT_IPC, self.overrides.get("network", self.backbones)
        protocol = resolving.protocol_of(self.protocol or default, network, data, ipc, memory)
        if protocol.backbone and (self.bytes or self.form != "pixels"):
            raise InputError(
                "A set for pretrained models holds whole 8-bit pictures, so it takes neither --bytes nor a --form. "
                "Give --ipc alone, and --size for smaller pictures."
            )
        counts, growing = tuple(data.corpus.counts("train")), growing or memory is not None
        task = Task(data.shape, counts, ipc, self.hardware, protocol, self.seed, self.factories, growing=growing)
        task = replace(task, private=isinstance(data, StandIn))
        budget = None
        if self.bytes:
            choices = FORMS[self.form], self.preset, self.overrides, self.seconds
            budget = Budget.of(self.bytes, task, data.classes, memory, *choices)
            task = replace(task, ipc=budget.ipc, coarse=True)
        if self.method and task.examples * task.values > MAX_BUDGET_VALUES:
            raise InputError(
                f"ipc={task.ipc} asks for {task.examples * task.values:,} stored values, past the limit of "
                f"{MAX_BUDGET_VALUES:,}. Lower --ipc or --size."
            )
        for_method, for_form = paper_pairing(self.method_name, self.form, task) if self.preset == "paper" else ({}, {})
        form_settings = (form := FORMS[self.form]).preset(self.preset, task).updated(for_form)
        form_settings = form_settings.updated(form_settings.own(self.overrides))
        task = replace(task, start_images=task.classes * form.starts(form_settings, task))
        settings = resolving.suited(
            self._preset(task).updated(for_method), task, protocol.name == default and not memory
        )
        if self.method:
            settings = resolving.overridden(self.method_name, self.method, settings, form_settings, self.overrides)
        protocol, settings = resolving.agreed(protocol, settings if self.method else settings.updated(self.overrides))
        memory = (
            memory if self.method and self.method.fits_kernel and settings.joint and not protocol.backbone else None
        )
        task = replace(task, protocol=protocol, remembered=len(all_classes(data.classes, memory)) - task.classes)
        if self.method and self.method.fits_kernel and task.outputs < 2 and not protocol.backbone:
            raise InputError(f"{self.method_name} cannot learn from one class alone. Leave joint on, or use dm.")
        _advise(task, data, settings, selector=self.method is None)
        return Plan(
            task,
            self.method_name,
            self.method,
            replace(settings, bits=budget.bits) if budget else settings,
            self.form,
            form,
            form_settings,
            self.preset,
            self.seconds,
            tuple(self.overrides),
            memory,
            budget,
        )

    def _preset(self, task: Task) -> MethodSettings:
        if self.method is None:
            return MethodSettings()
        return self.method.paper(task) if self.preset == "paper" else self.method.fast(task)


def resolve_method(method: str | type[Method]) -> tuple[str, type[Method] | None]:
    if isinstance(method, str) and ":" not in method:
        return method, choose("method", method, {**METHODS, **dict.fromkeys(SELECTORS)})
    found = import_object(method) if isinstance(method, str) else method
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"{method!r} is not a method. Give a name, or a subclass of boildown.extend.Method.")
    return next((name for name, known in METHODS.items() if known is found), f"own:{found.__name__}"), found


def _advise(task: Task, data: Data, settings: MethodSettings, selector: bool) -> None:
    if selector:
        if short := [name for name, count in zip(data.classes, task.counts, strict=True) if count < task.ipc]:
            log.warning("Classes with fewer than %d images keep all they have: %s.", task.ipc, first_few(short))
        return
    if task.examples >= len(data.train):
        log.warning("The set will be no smaller than the %d training images. Lower --ipc.", len(data.train))
    if settings.init in SELECTORS:
        log.warning("The set starts from real images, which may stay recognisable in it.")
    elif rare := [data.classes[c] for c in data.train.classes_with_fewer(CROWD)]:
        log.warning(
            "Classes with fewer than %d different pictures cannot hide them in a crowd, so their images are "
            "blurred: %s. Add pictures, or use --init random if the set will not be shared.",
            CROWD,
            first_few(rare),
        )
