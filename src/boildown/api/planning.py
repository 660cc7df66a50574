"""Turn names and options into a plan, refusing what cannot work."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from boildown.core.contracts import Method, MethodSettings, run_length
from boildown.core.errors import InputError, choose, first_few
from boildown.core.hardware import Hardware
from boildown.core.plugins import import_object
from boildown.core.settings import Settings
from boildown.core.task import NetworkFactory, Task
from boildown.data.dataset import Data
from boildown.data.sizes import Size
from boildown.data.source import open_source
from boildown.engine.memory import all_classes
from boildown.engine.plan import Plan
from boildown.forms import FORMS
from boildown.inits import INITS, SELECTORS
from boildown.methods import METHODS
from boildown.networks.catalogue import resolve_network
from boildown.networks.pretrained import is_backbone
from boildown.ops.likeness import CROWD
from boildown.samplers import SAMPLERS
from boildown.sets.distilled import DistilledSet
from boildown.training.preprocessing import is_mirror_safe, suitable_whitening

log = logging.getLogger(__name__)
MAX_BUDGET_VALUES = 1 << 30
_BACKBONE_SIZE = (128, 128)  # For photos, which a pretrained model cannot make out at the usual default.
_OPTIONS = ("ipc", "time", "method", "form", "preset", "size", "seed", "device", "test", "output", "boost")
# A step through a frozen backbone costs far more than one through a narrow network, and a linear head needs fewer.
_FOR_BACKBONES = {
    "steps": 200,
    "features": "network",
    "whitening": "auto",
    "clamp": True,
    "label_lr": 0.0,
    "least_rows": 1,
}


@dataclass(frozen=True)
class Request:
    """What the user asked for, before any data has been read."""

    ipc: int
    seconds: float | None
    method_name: str
    method: type[Method] | None
    form: str
    preset: str
    overrides: Mapping[str, Any]
    factories: dict[str, NetworkFactory]
    seed: int
    hardware: Hardware

    @staticmethod
    def of(
        ipc: int,
        seconds: float | None,
        method: str | type[Method],
        form: str,
        preset: str,
        boost: bool,
        overrides: dict[str, Any],
        seed: int,
        device: str,
    ) -> "Request":
        name, method_type = resolve_method(method)
        choose("preset", preset, {"fast": 0, "paper": 0})
        factories: dict[str, NetworkFactory] = {}
        if "network" in overrides:
            overrides["network"], factories = resolve_network(overrides["network"])
        allowed = {"features", "steps", *(["network"] if is_backbone(overrides.get("network", "")) else [])}
        if method_type is None and (boost or form != "pixels" or overrides.keys() - allowed):
            raise InputError(
                f"{name} picks real images and learns nothing, so it takes features or an hf: network, but no form, "
                f"init, sampler or boost. To start a method from its picks, use --init {name}."
            )
        if boost and method_type:
            overrides = {"init": method_type.boost_init, "sampler": "loss"} | overrides
        if seconds is not None and "steps" in overrides:
            raise InputError("--time and --steps both set the length of the run. Give one of them.")
        hardware = Hardware.detect(device, str(overrides.get("precision", "auto")).strip())
        request = Request(ipc, seconds, name, method_type, form, preset, overrides, factories, seed, hardware)
        request._settings(Task((3, 32, 32), (1, 1), ipc, hardware))  # Finds most mistakes before the data is read.
        return request

    def read(self, data: Any, size: Size | None, test: Any, memory: DistilledSet | None) -> Data:
        """Read the data on every rank, at the size that a memory or a backbone calls for."""
        size = size or (memory.shape[1:] if memory else None)
        corpus = open_source(data, size, test, lone_class=memory is not None)
        if corpus.rescaled and not (size or isinstance(data, Data)) and is_backbone(self.overrides.get("network", "")):
            corpus = open_source(data, _BACKBONE_SIZE, test)
        if memory and memory.shape != corpus.shape:
            raise InputError(
                f"The memory's images have shape {list(memory.shape)}, but the data's have {list(corpus.shape)}. "
                "Leave --size out, and give data with the same channels."
            )
        source = Data(corpus)
        if len(set(self.hardware.world.gather(source.train.fingerprint))) > 1:
            raise InputError("The processes read different data. Give every machine the same copy of it.")
        return source

    def plan(self, data: Data, memory: DistilledSet | None = None, growing: bool = False) -> Plan:
        counts = tuple(data.corpus.counts("train"))
        mirror_safe = data.shape[0] == 3 and is_mirror_safe(data.train)
        growing = growing or memory is not None
        task = Task(
            data.shape, counts, self.ipc, self.hardware, self.seed, mirror_safe, self.factories, growing=growing
        )
        if self.method and task.examples * task.values > MAX_BUDGET_VALUES:
            raise InputError(
                f"ipc={self.ipc} asks for {task.examples * task.values:,} stored values, past the limit of "
                f"{MAX_BUDGET_VALUES:,}. Lower --ipc or --size."
            )
        if not is_backbone(self.overrides.get("network", "")):
            steps = MethodSettings(steps=self.overrides.get("steps", 0)).steps
            task = replace(task, length=run_length(task, steps, self.seconds))
        task = replace(task, starts=task.classes * FORMS[self.form].starts(self._settings(task)[1], task))
        settings, form_settings = self._settings(task)
        if settings.whitening == "auto":
            by_data = self.method and not is_backbone(settings.network)
            settings = replace(settings, whitening=suitable_whitening(data.train) if by_data else "spectral")
        memory = memory if self.method and self.method.fits_kernel and settings.joint else None
        task = replace(task, remembered=len(all_classes(data.classes, memory)) - task.classes)
        if self.method and self.method.fits_kernel and task.outputs < 2:
            raise InputError(f"{self.method_name} cannot learn from one class alone. Leave joint on, or use dm.")
        _advise(task, data, settings, selector=self.method is None)
        return Plan(
            task,
            self.method_name,
            self.method,
            settings,
            self.form,
            FORMS[self.form],
            form_settings,
            self.preset,
            self.seconds,
            tuple(self.overrides),
            memory,
        )

    def _settings(self, task: Task) -> tuple[MethodSettings, Settings]:
        form_settings = choose("form", self.form, FORMS).preset(self.preset, task)
        for_backbone = _FOR_BACKBONES if is_backbone(self.overrides.get("network", "")) else {}
        if self.method is None:
            return MethodSettings().updated(for_backbone).updated(self.overrides), form_settings
        if self.preset == "paper":
            settings = self.method.paper(task).updated(FORMS[self.form].paper_method(self.method_name, task))
            form_settings = form_settings.updated(self.method.paper_form(task))
        else:
            settings = self.method.fast(task).updated(for_backbone)
            if task.classes > task.values:  # Learned labels would outweigh the images.
                settings = replace(settings, label_lr=0.0)
        known = {spec.name: spec for part in (settings, form_settings) for spec in fields(part)}
        for key in self.overrides:
            if key in _OPTIONS:
                raise InputError(f"{key} is an option, not a setting. Pass it as --{key}.")
            choose(f"{self.method_name} setting", key, known)
        settings = settings.updated(self.overrides)
        choose("init", settings.init, INITS)
        choose("sampler", settings.sampler, SAMPLERS)
        if settings.sampler == "loss" and not self.method.gives_scores:
            raise InputError(
                f"{self.method_name} draws no real batches that it could score, so the loss sampler (part of --boost) "
                f"has no meaning for it. Use --init {self.method.boost_init} alone."
            )
        if settings.label_lr and not self.method.learns_labels:
            raise InputError(f"{self.method_name} gives labels no gradient. Leave label_lr at 0.")
        if "," in settings.network and "pool_size" not in known:
            raise InputError(f"{self.method_name} uses one architecture. Name a single network.")
        return settings, form_settings.updated(self.overrides)


def resolve_method(method: str | type[Method]) -> tuple[str, type[Method] | None]:
    if isinstance(method, str) and ":" not in method:
        return method, choose("method", method, {**METHODS, **dict.fromkeys(SELECTORS)})
    found = import_object(method) if isinstance(method, str) else method
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(f"{method!r} is not a method. Give a name, or a subclass of boildown.extend.Method.")
    return next((name for name, known in METHODS.items() if known is found), f"own:{found.__name__}"), found


def _advise(task: Task, data: Data, settings: MethodSettings, selector: bool) -> None:
    def classes_below(size: int) -> list[str]:
        return [name for name, count in zip(data.classes, task.counts, strict=True) if count < size]

    if selector:
        if short := classes_below(task.ipc):
            log.warning("Classes with fewer than %d images keep all they have: %s.", task.ipc, first_few(short))
        return
    if task.examples >= len(data.train):
        log.warning("The set will be no smaller than the %d training images. Lower --ipc.", len(data.train))
    if settings.init in SELECTORS:
        log.warning("The set starts from real images, which may stay recognisable in it.")
    elif rare := classes_below(CROWD):
        log.warning("Classes with fewer than %d images cannot hide them in a crowd: %s.", CROWD, first_few(rare))
