"""A distilled set, and its file."""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor
from torch.utils.data import Dataset

from boildown.core import tensorfile
from boildown.core.display import public
from boildown.core.errors import InputError, is_out_of_memory
from boildown.core.files import PathLike, claim_output, digest
from boildown.core.hardware import Hardware
from boildown.core.protocol import FINETUNE, Protocol, Sizes, named
from boildown.core.randomness import stream
from boildown.core.recipe import Recipe
from boildown.core.summary import Summary
from boildown.core.task import Batch, NetworkFactory, Shape, centred_targets
from boildown.data.loose import Reading
from boildown.networks.catalogue import resolve_network
from boildown.ops.whitening import Whitening
from boildown.sets import expansion, soundness
from boildown.sets.grid import grid_png, to_picture
from boildown.sets.origin import Origin
from boildown.sets.record import RunRecord
from boildown.sets.storage import Storage
from boildown.sets.upgrades import from_format_1, from_format_2
from boildown.training.classifier import Classifier
from boildown.training.model import Model, temperature, train_model
from boildown.training.preparation import Preparation, prepare
from boildown.training.teaching import for_student, lessons, needs_teacher
from boildown.training.untrained import untrained_model

log = logging.getLogger(__name__)
FORMAT_VERSION = 3


@dataclass(eq=False, repr=False)
class DistilledSet(Dataset[tuple[Any, int]]):
    """A torch dataset of (image, label) that also knows how to train a network."""

    classes: list[str]
    shape: Shape
    storage: Storage  # The images as the file holds them.
    labels: Tensor  # [n] int64
    learned: Tensor | None  # Learned label rows, each shared by equally many neighbouring examples.
    whitening: dict[str, Tensor]
    pixel_range: tuple[float, float]
    protocol: Protocol  # The training that it was made for.
    origin: Origin
    made_with: dict[str, Any]  # Method, preset, ipc, seed, steps and settings.
    history: list[tuple[int, float]] = field(default_factory=list)  # Step and loss.
    privacy: dict[str, Any] | None = None  # The guarantee of a private run: epsilon, delta and unit.
    real: bool = False  # Whether it holds real images, as a selector's picks are.

    # The rest is not saved.
    transform: Callable[[Image], Any] | None = None  # It gets each image as an 8-bit picture, as in torchvision.
    summary: Summary = field(default_factory=lambda: Summary())
    indices: Tensor | None = None  # For a selector, the rows that it picked.
    weights: Tensor | None = None  # And their weights, which estimate a mean over the training split.

    @cached_property
    def images(self) -> Tensor:
        """[n, C, H, W] float32 on the source's scale, with whitening undone and nothing clipped."""
        return self.storage.images(self.shape)

    @property
    def form(self) -> str:
        """A merged set counts as pixels, whatever its parts were."""
        return self.storage.pieces[0].form if self.storage.order is None else "pixels"

    @property
    def codes(self) -> dict[str, Tensor]:
        """What the form decodes."""
        return self.storage.pieces[0].values() if self.storage.order is None else {"images": self.images}

    def as_stored(self) -> Storage:
        """`storage`, unless `images` has been edited since."""
        unchanged = torch.equal(self.storage.images(self.shape), self.images)
        return self.storage if unchanged else Storage.of_pixels(self.images)

    @cached_property
    def targets(self) -> Tensor:
        """[n, classes] float32 regression targets, centred on zero."""
        if self.learned is None:
            return centred_targets(self.labels, len(self.classes))
        return self.learned.repeat_interleave(len(self) // len(self.learned), dim=0)

    @property
    def soft_labels(self) -> Tensor | None:
        """[n, classes] probabilities, if the set is made to be trained on them."""
        if self.learned is None or self.protocol.recipe.loss != "soft-ce":
            return None
        return (self.targets + 1 / len(self.classes)).clamp(min=0)

    @property
    def stored_values(self) -> int:
        """What counts against the budget: the codes, and label rows beyond one for each budgeted image."""
        extra_rows = 0 if self.learned is None else len(self.learned) - self.made_with["ipc"] * len(self.classes)
        return self.as_stored().stored_values + max(0, extra_rows) * len(self.classes)

    @property
    def run(self) -> RunRecord | None:
        return RunRecord.of(self.made_with)

    @property
    def parts(self) -> list[dict[str, Any]]:
        """How each of the sets that were merged into it was made, or how it was."""
        return self.made_with.get("parts", [self.made_with])

    @property
    def by_bytes(self) -> bool:
        """Whether its budget, or that of a set merged into it, was the size of the file."""
        return any(part.get("bytes") for part in self.parts)

    @property
    def sizes(self) -> Sizes:
        return Sizes(self.shape[0], len(self.classes), self.made_with["ipc"])

    @property
    def reading(self) -> Reading:
        """How its own images were read, which is how later ones must be."""
        return Reading(self.shape, self.pixel_range, self.origin.scale, crop=self.origin.fit == "centre")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = self.images[index] if self.transform is None else self.transform(self.picture(index))
        return image, int(self.labels[index])

    def picture(self, index: int) -> Image:
        """One image in 8 bits, as a folder of the set would hold it."""
        return to_picture(self.images[index], self.pixel_range)

    def __repr__(self) -> str:
        made = f"{self.made_with['method']}, {self.form}"
        return f"DistilledSet({len(self)} images of shape {list(self.shape)}, {len(self.classes)} classes, {made})"

    def _repr_png_(self) -> bytes:
        return self.grid()

    def grid(self) -> bytes:
        """The images as one PNG, class by class."""
        return grid_png(self.on_unit_scale(), self.labels, self.classes)

    def on_unit_scale(self) -> Tensor:
        """`images`, with the source's range mapped to [0, 1]. For ordinary pixels that changes nothing."""
        low, high = self.pixel_range
        return (self.images - low) / (high - low)

    def digest(self) -> str:
        """A hash of what the set would teach."""
        arrays = (tensor.contiguous().numpy() for tensor in (self.images, self.targets))
        return digest(self.classes, [hashlib.sha256(array.data).hexdigest() for array in arrays])

    def batch(self, preparation: Preparation, protocol: Protocol) -> Batch:
        """The examples as `protocol` would get them."""
        labels, device = self.labels.to(preparation.device), preparation.device
        targets = centred_targets(labels, len(self.classes)) if protocol.hard_labels else self.targets.to(device)
        return Batch.of(preparation(protocol.as_kept(self.images, self.pixel_range).to(device)), labels, targets)

    @public
    def fit(
        self,
        network: str | NetworkFactory | None = None,
        *,
        protocol: str | None = None,
        teacher: bool = True,
        seed: int = 0,
        device: str = "auto",
    ) -> Classifier:
        """Train the network that the set was made for, or `network` in its place, by the set's protocol.

        The result has `predict` and `predict_proba` for images of any kind, and `save`.

        Args:
            protocol: `finetune` trains all of a pretrained model instead, which `save_pretrained` then writes.
            teacher: Under `quick` and `frepo`, train the set's own network first, and let `network` learn from it.
        """
        training = as_set(self).protocol
        if protocol == FINETUNE:
            training = training.swapped_for(FINETUNE, self.sizes)
        elif protocol not in (None, training.name):
            raise InputError(
                f"fit trains by the set's own protocol, {training.name}, or by {FINETUNE}, and not by {protocol!r}. "
                "Pass one of those, or score the set under another with evaluate."
            )
        factories: dict[str, NetworkFactory] = {}
        if network is not None:
            name, factories = resolve_network(network)
            training = training.with_network(name, named("quick", self.sizes))
        hardware = Hardware.detect(device)
        log.info("Training on %s.", hardware.describe())
        preparation = prepare(training, Whitening(self.whitening), self.pixel_range, hardware, factories)
        examples, rng = self.batch(preparation, training), stream(seed, "fit")

        def train(how: Protocol, take: Callable[[Tensor], Batch] = examples.__getitem__, note: str = "") -> Model:
            return train_model(how, take, len(self), len(self.classes), hardware, rng, factories, note)

        if teacher and needs_teacher(self.protocol, training):
            student = for_student(training, len(self))
            # A network that does not suit is refused before the wait.
            untrained_model(student, examples.shape, len(self.classes), hardware, rng, factories)
            model = train(student, lessons(train(self.protocol, note="the teacher"), examples, training, rng))
        else:
            model = train(training)
        return Classifier(preparation, model, self.classes, self.reading, temperature(model, examples))

    @public
    def save(self, path: PathLike, *, overwrite: bool = True) -> None:
        """Write one safetensors file, atomically."""
        as_set(self)
        tensorfile.write(claim_output(path, overwrite), *self._for_file())

    def file_size(self) -> int:
        """The bytes that `save` would write."""
        return tensorfile.size(*self._for_file())

    def _for_file(self) -> tuple[str, int, dict[str, Any], bool, int]:
        """A huge set that packs too well is padded, or loading would refuse it as it does a decompression bomb."""
        storage = self.as_stored()
        content = {name: getattr(self, name) for name in _STORED} | storage.content()
        content |= {"protocol": asdict(self.protocol), "origin": asdict(self.origin)}
        tables = (2 * len(storage.pieces) + 1) * math.prod(self.shape) + 4 * len(self)
        values = max(self.images.numel(), storage.stored_values) + tables
        unpacked = 4 * values + (0 if self.learned is None else self.learned.nbytes)
        return "set", FORMAT_VERSION, content, True, expansion.least_file(unpacked)

    @staticmethod
    def load(path: PathLike) -> DistilledSet:
        file = Path(path).expanduser()
        most_bytes = expansion.most_unpacked(file.stat().st_size if file.is_file() else 0)
        content = tensorfile.read(file, "set", FORMAT_VERSION, {1: from_format_1, 2: from_format_2}, most_bytes)
        return _sound(lambda: _assembled(content, most_bytes), str(path))


_STORED = (
    *("classes", "shape", "labels", "learned", "whitening", "pixel_range"),
    *("made_with", "history", "privacy", "real"),
)


def _assembled(content: Mapping[str, Any], most_bytes: int) -> DistilledSet:
    parts, storage = {name: content[name] for name in _STORED}, Storage.stored(content)
    parts |= {name: tuple(parts[name]) for name in ("shape", "pixel_range")}
    soundness.require(soundness.storage_claims(storage, parts["shape"], most_bytes))
    protocol = Protocol(**content["protocol"] | {"recipe": Recipe(**content["protocol"]["recipe"])})
    return DistilledSet(**parts, storage=storage, protocol=protocol, origin=Origin.stored(content["origin"]))


def _claims(small: DistilledSet) -> soundness.Claims:
    yield from soundness.storage_claims(small.storage, small.shape)
    yield from soundness.label_claims(small.classes, small.labels, small.learned)
    yield from soundness.pixel_claims(small.images, len(small), small.shape, small.pixel_range, small.whitening)
    yield from soundness.origin_claims(small.origin, len(small.classes), small.shape[0])
    yield from soundness.record_claims(small.made_with, small.history, small.privacy, small.real)


def _sound(make: Callable[[], DistilledSet], name: str) -> DistilledSet:
    try:
        soundness.require(_claims(small := make()))
        return small
    except soundness.Unsound as error:
        problem = str(error)
    except soundness.MALFORMED as error:
        if is_out_of_memory(error):
            raise
        problem = f"a part is missing or of the wrong kind ({error})"
    raise InputError(f"{name} is not a whole boildown set: {problem}. Undo any edit, or distil it again.")


def as_set(source: DistilledSet | PathLike) -> DistilledSet:
    """A set or its file, refused if its parts do not agree."""
    return _sound(lambda: source, "This") if isinstance(source, DistilledSet) else DistilledSet.load(source)
