"""The four independent choices of a run: method, form, init and sampler."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Generator, Tensor, nn

from boildown.core.past import Past
from boildown.core.recipe import Recipe
from boildown.core.settings import Settings, setting
from boildown.core.task import Batch, Group, Loss, Shape, Task

ParameterGroup = tuple[list[nn.Parameter], float]  # Parameters, and their learning rate.
FLOAT_BITS = 32
MOST_DECODERS = 1000  # Of one form.


def features_setting(default: str) -> str:
    return setting(default, "What selectors and inits compare.", choices=("pixels", "network"))


def precision_setting() -> str:
    return setting("auto", "auto uses bf16 where it is native.", choices=("auto", "float32"))


@dataclass(frozen=True, kw_only=True)
class MethodSettings(Settings):
    """What the loop needs to know. Each method adds its own fields."""

    steps: int = setting(1000, "Steps when neither --time nor --steps is given.", at_least=0)
    network: str = setting("conv", "Architecture that the method distils with.")
    width: int = setting(32, "Channels in that network's first layer.", at_least=1)
    optimiser: str = setting("adam", "Optimiser of the set.", choices=("adam", "sgd", "lamb", "adabelief"))
    image_lr: float = setting(0.03, "Step size for the images.", at_least=0)
    label_lr: float = setting(0.0, "Step size for the labels; 0 keeps them fixed.", at_least=0)
    momentum: float = setting(0.9, "Momentum, or Adam's first beta.", at_least=0, at_most=0.999)
    decay: float = setting(0.0, "Pull towards zero, as a share of the step size, as in AdamW.", at_least=0, at_most=1)
    final_lr: float = setting(0.0, "Share of the step size left at the end of its cosine.", at_least=0, at_most=1)
    whitening: str = setting(
        "auto",
        "Whitening of colour images: the protocol's, gains per frequency, ZCA with either kind of ridge, or none.",
        choices=("auto", "spectral", "zca", "zca-absolute", "none"),
    )
    clamp: bool = setting(True, "Keep pixels within the source's range.")
    bits: float = setting(
        2.8, "Bits that a stored value takes on average; 32 keeps float32.", at_least=0.01, at_most=FLOAT_BITS
    )
    init: str = setting("centres", "What the set starts from.")
    sampler: str = setting("uniform", "How real batches are drawn.")
    max_examples: int = setting(2000, "Most synthetic examples in one step; 0 means all.", at_least=0)
    features: str = features_setting("pixels")
    joint: bool = setting(True, "When adding classes to a memory, hold that fixed in the kernel beside them.")
    precision: str = precision_setting()

    @property
    def changes_labels(self) -> bool:
        return self.label_lr > 0


class Footprint(NamedTuple):
    """What one step holds at once, for predicting its memory."""

    rows: int  # Synthetic images that pass through a network.
    networks: int = 1  # How many networks' features stand side by side.
    whole_kernel: bool = False  # Whether the system to solve is rows x rows even when there are fewer features.
    kept_bytes: int = 0  # What `prepare` will add.


class RealData(Protocol):
    """The training split, prepared, as a method sees it outside `loss`."""

    @property
    def fingerprint(self) -> str: ...
    def __len__(self) -> int: ...
    def take(self, index: Tensor) -> Batch: ...
    def draw(self, group: Group, rng: Generator) -> tuple[Batch, Tensor]: ...


class Space(Protocol):
    """The invertible map from pixels to what networks see."""

    def __call__(self, images: Tensor) -> Tensor: ...
    def undo(self, whitened: Tensor) -> Tensor: ...


class Method(nn.Module, ABC):
    """A loss on the synthetic set. It holds mathematics only: no loop, device, logging or file."""

    settings_type: ClassVar[type[MethodSettings] | None] = None  # If given, mistakes show before any data is read.
    authors_protocol: ClassVar[str] = "plain"
    mixes_networks: ClassVar[bool] = False  # Whether `network` may list several architectures.
    learns_labels: ClassVar[bool] = False  # Whether `loss` has a gradient for the targets.
    gives_scores: ClassVar[bool] = False  # Whether `loss` scores real examples for the loss sampler.
    fits_kernel: ClassVar[bool] = False  # Whether `loss` solves one system over all examples, which a memory can join.
    boost_init: ClassVar[str] = "lightweight-coreset"
    groups: list[Group]

    def __init__(self, settings: Any, task: Task) -> None:
        super().__init__()
        self.task = task

    @classmethod
    def default_protocol(cls, preset: str) -> str:
        return cls.authors_protocol

    @classmethod
    def fast(cls, task: Task) -> MethodSettings:
        """Our recipe, tuned for accuracy per second."""
        return MethodSettings()

    @classmethod
    def paper(cls, task: Task) -> MethodSettings:
        """The authors' recipe."""
        return cls.fast(task)

    @abstractmethod
    def loss(self, synthetic: Batch, real: Batch, rng: Generator) -> Loss:
        """One group's term. Changes no state."""

    def prepare(self, real: RealData, seconds: float | None) -> None:
        """Do repeatable work before the first step. `seconds` is what is left of `--time`."""

    def rehearse(self, real: RealData, seconds: float | None) -> tuple[float, int]:
        """For a dry run: get ready for a few steps, and return the further seconds and cache bytes `prepare` needs."""
        self.prepare(real, seconds)
        return 0.0, 0

    def advance(self, synthetic: Batch, step: int, rng: Generator) -> None:
        """Change state after a step, for example by training a network."""

    def recall(self, past: Past) -> Tensor:
        """Take note of earlier sets. Return, for each class, the share of real examples that theirs replace."""
        return past.shares

    def idle_terms(self) -> dict[str, str]:
        """The settings whose terms of the loss its networks give nothing to act on, and why."""
        return {}

    def replay_key(self) -> Hashable | None:
        """All that `loss` depends on beside tensors and its generator. Unless that is None, a GPU replays it."""
        return None

    def parameter_groups(self) -> list[ParameterGroup]:
        """Values of the method's own that the optimiser should learn."""
        return []

    def first_targets(self, targets: Tensor) -> Tensor:
        return targets

    def final_targets(self, synthetic: Batch, real: RealData, rng: Generator) -> Tensor:
        return synthetic.target

    def recipe(self, examples: int) -> Recipe:
        """The training that the set is made for: the protocol's, with anything that the method has learned of it."""
        return self.task.protocol.recipe

    def footprint(self, examples: int) -> Footprint:
        return Footprint(examples)

    def predictor(self, synthetic: Batch, rng: Generator) -> Callable[[Tensor], Tensor] | None:
        """For kernel methods, the classifier that needs no network training."""
        return None


class Form(nn.Module, ABC):
    """How the budget is spent: the stored values, and the examples that they decode to."""

    settings_type: ClassVar[type[Settings]] = Settings
    compact: ClassVar[bool] = True  # Whether it holds more examples than its budget would as plain images.
    pixel_code: ClassVar[str | None] = None  # The code, if any, to which clipping the examples comes down.
    # A letter for each axis of each code that is not "nchw": c is the channels, h and w are at most the sides, a digit
    # is itself, and k counts decoders through which every row passes. Files are checked against it.
    axes: ClassVar[Mapping[str, str]] = {}

    def __init__(self, settings: Any, task: Task, space: Space, start: Tensor) -> None:
        """`start` holds `starts(...)` images of each class in turn, on the pixel scale."""
        super().__init__()
        self.task, self.whiten, self.unwhiten = task, space.__call__, space.undo

    @classmethod
    def preset(cls, name: str, task: Task) -> Settings:
        return cls.settings_type()

    @classmethod
    @abstractmethod
    def starts(cls, settings: Any, task: Task) -> int:
        """How many starting images each class needs. Refuses a budget that is too small."""

    @abstractmethod
    def codes(self) -> dict[str, Tensor]:
        """Everything that the file stores."""

    @staticmethod
    @abstractmethod
    def decode(codes: Mapping[str, Tensor], shape: Shape) -> Tensor:
        """Return the examples on the pixel scale, equally many of each class in turn."""

    @staticmethod
    def as_stored(codes: Mapping[str, Tensor], images: Tensor) -> Tensor:
        """What would be left of real images if the form copied them."""
        return images

    @abstractmethod
    def parameter_groups(self, lr: float) -> list[ParameterGroup]: ...

    def forward(self) -> Tensor:
        """The examples as networks see them."""
        return self.whiten(self.decode(self.codes(), self.task.shape))

    def reaches(self, codes: Mapping[str, Tensor], gains: Tensor) -> dict[str, Tensor]:
        """For each code worth rounding: how far a unit of each value in a row moves the whitened examples.

        Codes of four axes are pictures, whose values count as frequencies. `gains` has those of a full image.
        """
        return {name: gains[:, : code.shape[2], : code.shape[3]] for name, code in codes.items() if code.ndim == 4}

    def examples_per_label(self) -> int:
        """How many neighbouring examples share one row of learned labels."""
        return 1

    def clamp(self, low: float, high: float) -> None:
        """Move the decoded pixels into a range, if the form can."""

    def assign(self, images: Tensor) -> bool:
        """Take on `images` exactly, and return True, if the form can hold any image."""
        return False

    def penalty(self, synthetic: Batch, rng: Generator) -> Tensor | None:
        return None

    def advance(self, synthetic: Batch, rng: Generator) -> None:
        """Change state after a step."""


class Selection(NamedTuple):
    indices: Tensor  # [n] distinct rows
    weights: Tensor  # [n], summing to about 1: a weighted sum over the rows estimates the mean of all


Selector = Callable[[Tensor, int, Generator], Selection]


class Members(Protocol):
    """The training images of one class, as an init sees them."""

    @property
    def space(self) -> Space: ...
    def __len__(self) -> int: ...
    def images(self, rows: Tensor) -> Tensor: ...
    def features(self, rows: Tensor) -> Tensor: ...
    def groups(self, rows: Tensor) -> Tensor:
        """A number for each row, equal for look-alikes and for images that the user put in one group."""


Init = Callable[[Members, int, Generator], Tensor]


class Sampler(nn.Module, ABC):
    """Chooses the real examples of each batch."""

    listens: ClassVar[bool] = False  # Whether it wants `observe` called.

    def __init__(self, examples: int) -> None:
        super().__init__()

    @abstractmethod
    def draw(self, candidates: Tensor, prior: Tensor | None, count: int, rng: Generator) -> tuple[Tensor, Tensor]:
        """Return indices and weights whose weighted mean is unbiased for the mean under `prior`.

        `prior` gives each candidate's probability; None means that all are equal.
        """

    def observe(self, index: Tensor, scores: Tensor) -> None:
        """Learn how hard the examples just used were."""
