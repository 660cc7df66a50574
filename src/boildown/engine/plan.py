"""Everything that decides a run, and the contract of the three ways to make a set."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from boildown.core.contracts import FLOAT_BITS, Selection
from boildown.core.errors import InputError, choose
from boildown.core.past import Past
from boildown.core.recipe import Recipe
from boildown.core.settings import Settings
from boildown.core.task import Task
from boildown.data.dataset import Data, Split
from boildown.engine.budget import Budget
from boildown.engine.needs import Needs
from boildown.engine.quantiser import Quantiser
from boildown.engine.schedule import Stepper
from boildown.sets.distilled import DistilledSet
from boildown.sets.origin import Origin
from boildown.sets.record import RunRecord
from boildown.training.teacher import Teacher

_OPTIONS = {"ipc", "bytes", "time", "method", "form", "preset", "protocol", "boost"}
_OPTIONS |= {"size", "seed", "device", "test", "output"}


@dataclass(frozen=True, kw_only=True)
class Choices:
    """The options that a maker must act on or refuse."""

    settings: Mapping[str, Any] = field(default_factory=dict)  # From --set and --config, and --steps and the like.
    network: str | None = None
    form: str = "pixels"
    preset: str = "fast"
    boost: bool = False
    seconds: float | None = None  # When set, it takes the place of a number of steps.
    bytes: int | None = None  # A budget for the file, from which `ipc` then follows.
    flip: bool | None = None
    soft_labels: bool = False
    growing: bool = False
    private: bool = False
    disjoint: bool = False  # Whether no person is behind both the data and the memory.
    memory: DistilledSet | None = None
    past: Past | None = None  # Its images of the data's classes, if it has any.

    @property
    def has_only_past(self) -> bool:
        """Whether there is no new data, as when sets are merged."""
        return self.past is not None and self.past.is_alone

    @property
    def starts_finished(self) -> bool:
        """Whether every class has earlier images to start from."""
        return self.past is not None and bool(self.past.counts.all())

    def options_given(self) -> list[str]:
        """Those that only some makers take, as the user typed them."""
        given = {
            "--form": self.form != "pixels",
            "--preset": self.preset != "fast",
            "--boost": self.boost,
            "--time": self.seconds is not None,
            "--bytes": self.bytes is not None,
            "--epsilon": self.private,
        }
        return [option for option, is_given in given.items() if is_given]

    def require_known(self, maker: str, known: Mapping[str, Any]) -> None:
        for key in self.settings:
            if key in _OPTIONS:
                raise InputError(f"{key} is an option, not a setting. Pass it as --{key}.")
            choose(f"{maker} setting", key, known)


@dataclass(frozen=True)
class Plan[S: Settings]:
    maker: Maker[S]
    settings: S
    task: Task
    choices: Choices
    form_settings: Settings = field(default_factory=Settings)
    budget: Budget | None = None  # In bytes.

    def record(self, steps: int = 0) -> RunRecord:
        """What a set or a checkpoint remembers of its plan."""
        task, choices, settings = self.task, self.choices, self.settings.values() | self.form_settings.values()
        if choices.seconds is not None:
            settings.pop("steps", None)
        named = {"network": choices.network} if choices.network else {}
        return RunRecord(
            method=self.maker.name,
            form=choices.form,
            preset=choices.preset,
            protocol=task.protocol.name,
            ipc=task.ipc,
            seed=task.seed,
            growing=choices.growing,
            time=choices.seconds,
            starts=task.start_images // task.classes,
            settings=settings | named,
            changed=sorted({*choices.settings, *named} - {"steps"}),
            steps=steps,
            bytes=choices.bytes,
            flip=choices.flip,
            soft_labels=choices.soft_labels,
        )


class Source(NamedTuple):
    """The data that a run sees. In a private run that is a surrogate, and the rest says so."""

    data: Data
    started: float  # When the clock of --time began.
    time_share: float = 1.0  # Of --time, which is left from then on.
    privacy: dict[str, Any] | None = None
    origin: Origin | None = None  # If it is not that of `data`.


@dataclass(frozen=True)
class Draft:
    """What a maker hands to the ending."""

    codes: Quantiser
    labels: Tensor
    recipe: Recipe  # The protocol's, with anything that the run has learned of it.
    bits: float = FLOAT_BITS  # To which values are quantised, unless they are 8-bit pixels.
    clamp: bool = True  # Whether pixels keep to the source's range.
    learned_labels: Callable[[], Tensor | None] = lambda: None  # Asked once the images are final.
    history: list[tuple[int, float]] = field(default_factory=list)
    originals: Split | None = None  # The real images that it must not copy.
    suspects: Tensor | None = None  # [n] booleans: copies that a comparison of pixels would miss.
    picks: Selection | None = None  # If the images are real ones.
    has_past: bool = False  # Whether they stand for the past too, and so take its place.


class Forecast(NamedTuple):
    """What a dry run finds."""

    needs: Needs
    examples: int
    seconds: float  # Still to come, besides the steps.
    seconds_per_step: float = 0.0
    cache_bytes: int = 0
    draft: Draft | None = None  # If one is at hand, its file's size is measured.


class Run(ABC):
    """One sitting of a maker's work."""

    stepper: Stepper | None = None  # A run without one has no schedule and keeps no checkpoint.
    steps = 0  # To take, unless time sets the length.
    fingerprint = ""  # Of whatever else a checkpoint depends on.
    teacher: Teacher | None = None  # If preparing trained one, which soft labels can come from.
    closing_seconds = 0.0  # Kept back from --time for the ending.

    @abstractmethod
    def prepare(self, seconds: float | None) -> None:
        """Do the work that comes before the first step. `seconds` is what is left of --time."""

    @abstractmethod
    def finish(self) -> Draft: ...

    @abstractmethod
    def forecast(self, seconds: float | None) -> Forecast: ...

    def kernel_predictor(self, small: DistilledSet) -> Callable[[Tensor], Tensor] | None:
        """For kernel methods, a classifier of plain images that needs no training."""
        return None


class Maker[S: Settings](ABC):
    """How a set is made: by selecting, distilling or painting."""

    name: str

    def authors_protocol(self, preset: str) -> str | None:
        """The protocol that it implies, if the data does not decide."""
        return None

    def models(self, task: Task) -> str | None:
        """The pretrained models whose features are all that it needs of the data. None if it needs images."""
        return None

    @abstractmethod
    def check(self, choices: Choices, protocol: str) -> None:
        """Refuse, before any data is read, what it cannot act on."""

    @abstractmethod
    def defaults(self, task: Task, choices: Choices) -> S: ...

    @abstractmethod
    def plan(self, task: Task, choices: Choices, data: Data, budget: Budget | None) -> Plan[S]: ...

    @abstractmethod
    def start(self, plan: Plan[S], data: Data, output: Path | None) -> Run:
        """Refuses a run that cannot fit in memory or on disk."""


def applied[S: Settings](defaults: S, changes: Mapping[str, Any], unused: Mapping[str, str] | None = None) -> S:
    """`defaults` with those of the user's `changes` that are its own. A change that would do nothing is refused.

    `unused` gives the reason for each setting that the run has no use for, beyond those that the settings know of.
    """
    settings = defaults.updated(defaults.own(changes))
    for key, reason in {**settings.unused(), **(unused or {})}.items():
        if getattr(settings, key) != getattr(defaults, key):
            raise InputError(f"The setting {key} would have no effect, as {reason}. Leave it out.")
    return settings
