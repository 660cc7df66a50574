"""Sets that the research repositories wrote, read without running any pickled code."""

import logging
import pickle
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from boildown.core.errors import InputError, first_few
from boildown.core.protocol import Protocol, Sizes, named
from boildown.data.dataset import Data
from boildown.data.limits import check_expansion
from boildown.ops.whitening import Whitening
from boildown.sets.distilled import DistilledSet
from boildown.sets.origin import Origin
from boildown.sets.storage import Storage
from boildown.training.statistics import compact_whitening

log = logging.getLogger(__name__)
SUFFIXES = (".pt", ".pth", ".npz")

_CIFAR = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The files hold no normalisation constants, and for these datasets (known here by their true channel means)
# the repositories do not use the true ones.
_UNTRUE_CONSTANTS = {
    (0.4914, 0.4822, 0.4465): {"dc": _CIFAR, "mtt": _CIFAR},
    (0.5071, 0.4866, 0.4409): {"mtt": _CIFAR},
    (0.4759, 0.4481, 0.3926): {"dc": _IMAGENET, "mtt": _IMAGENET},
    (0.4626, 0.4588, 0.4251): {"mtt": _IMAGENET},
}
# mtt-distillation numbers ImageWoof's classes in this order, and not in that of their folders.
_MTT_WOOF = (
    *("n02096294", "n02093754", "n02111889", "n02088364", "n02086240"),
    *("n02089973", "n02087394", "n02115641", "n02099601", "n02105641"),
)


@dataclass(frozen=True)
class Imported:
    source: str  # dc, mtt or rfad
    images: Tensor
    labels: Tensor  # Class numbers, or a row of scores for each image.
    space: str  # What the run's networks saw: normalised, zca or zca-absolute.
    lr: float | None = None
    whitening_undone: bool = False

    @staticmethod
    def read(path: Path, zca: bool | None, experiment: int) -> Imported:
        if not path.is_file():
            raise InputError(f"There is no file at {path}. Check the path.")
        try:
            found = _read_rfad(path) if path.suffix.lower() == ".npz" else _read_torch(path, zca, experiment)
            whole = found.images.ndim == 4 and len(found.images) == len(found.labels) > 0 and found.labels.ndim <= 2
        except InputError:
            raise
        except OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError, EOFError, zipfile.BadZipFile:
            whole = False
        if not whole or not (found.images.isfinite().all() and found.labels.isfinite().all()):
            raise InputError(
                f"{path} is not a boildown set, nor a whole one from DatasetCondensation, mtt-distillation or RFAD. "
                "Pass x.safetensors, res_*.pt, images_*.pt or best.npz."
            )
        return replace(found, images=found.images.detach().float(), labels=found.labels.detach())

    def as_set(self, data: Data, lr: float | None = None, order: Sequence[str] | None = None) -> DistilledSet:
        """Undo the repository's preprocessing, fitted again on `data`. `order` names the file's classes 0, 1, ..."""
        classes = len(data.classes)
        labels = self.labels.argmax(1) if self.labels.ndim == 2 else self.labels.long()
        if list(self.images.shape[1:]) != list(data.shape) or labels.unique().tolist() != list(range(classes)):
            raise InputError(
                f"The file has {len(labels.unique())} classes of shape {list(self.images.shape[1:])}, but the data has "
                f"{classes} of {list(data.shape)}. Pass the data that it was distilled from."
            )
        positions = self._positions(data.classes, order)
        labels, learned = positions[labels], None
        if self.labels.ndim == 2:
            rows = self.labels.float() if self.source == "rfad" else self.labels.float().softmax(1)
            learned = (rows - rows.mean(1, keepdim=True))[:, positions.argsort()]
        whitening = self.space if self.space.startswith("zca") else "none"
        ipc = int(labels.bincount().max())
        made = {"method": self.source, "imported": True, "ipc": ipc}
        if self.source == "mtt" and not (lr or self.lr):
            log.warning("The file does not hold MTT's learned rate, so 0.01 is used. Give it with convert --lr.")
        return DistilledSet(
            classes=list(data.classes),
            shape=data.shape,
            storage=Storage.of_pixels(self._on_pixel_scale(data).contiguous()),
            labels=labels,
            learned=learned,
            whitening=compact_whitening(data.train, whitening).state_dict(),
            pixel_range=data.corpus.pixel_range,
            protocol=self._protocol(Sizes(data.shape[0], classes, ipc), whitening, lr),
            origin=replace(Origin.of(data), fit="centre"),
            made_with=made | {"settings": {"whitening": whitening}},
        )

    def _positions(self, classes: list[str], order: Sequence[str] | None) -> Tensor:
        """Where each of the file's classes stands among the data's."""
        if order is None:
            order = _MTT_WOOF if self.source == "mtt" and set(classes) == set(_MTT_WOOF) else classes
            log.warning(
                "The file holds no class names, so its classes are taken to be, in order, %s. "
                "If its run numbered them otherwise, give that order with convert --classes.",
                first_few(order, 10),
            )
        if sorted(order) != sorted(classes):
            raise InputError(
                f"classes must name each of the data's {len(classes)} classes once, in the file's order, but it has "
                f"{first_few(order, 10)}. The data's are {first_few(classes, 10)}."
            )
        position = {name: i for i, name in enumerate(classes)}
        return torch.tensor([position[name] for name in order])

    def _protocol(self, sizes: Sizes, whitening: str, lr: float | None) -> Protocol:
        if self.source == "rfad":
            return named("quick", sizes)
        soft = self.labels.ndim == 2
        protocol = named("dc", sizes).changed(lr=lr or self.lr or 0.01, loss="soft-ce" if soft else "ce")
        return replace(protocol, whitening=whitening, hard_labels=not soft)

    def _on_pixel_scale(self, data: Data) -> Tensor:
        if self.whitening_undone:
            return self.images
        standard = Whitening.standardising(data.train.chunks())
        if self.space.startswith("zca"):
            chunks = data.train.chunks(values=1 << 23)
            absolute = self.space == "zca-absolute"
            return standard.with_zca(chunks, absolute, centred=absolute).undo(self.images)
        for means, by_source in _UNTRUE_CONSTANTS.items():
            if self.source in by_source and (standard.mean.flatten() - torch.tensor(means)).abs().max() < 0.006:
                mean, std = torch.tensor(by_source[self.source])[..., None, None]
                return self.images * std + mean
        return standard.undo(self.images)


class _Ignored:
    """Stands in for the NumPy scalars in which DatasetCondensation records its accuracies."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


def _load(path: Path) -> Any:
    names = ("numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar")
    if not path.is_file():
        raise InputError(f"{path.name} must be beside the images. Copy it from the same run.")
    try:
        with torch.serialization.safe_globals([(_Ignored, name) for name in names]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} is damaged, or asks to run code, which was not run. Save plain tensors.") from error


def _read_torch(path: Path, zca: bool | None, experiment: int) -> Imported:
    content = _load(path)
    if isinstance(content, dict):
        if experiment >= len(content["data"]):
            raise InputError(f"{path.name} holds {len(content['data'])} experiments. Number them from 0.")
        images, labels = content["data"][experiment]
        return Imported("dc", images, labels, "normalised")
    if not path.name.startswith("images_"):
        raise ValueError("not a name that mtt-distillation gives")
    suffix = path.name.removeprefix("images_").removeprefix("zca_")
    rate = path.with_name(f"lr_{suffix}")
    undone = path.name.startswith("images_zca_")  # Despite its name, this is the one on the pixel scale.
    if zca is None and not any(path.parent.glob("images_zca_*")):
        raise InputError(f"{path.name} does not say whether its run used ZCA. Use convert with --zca or --no-zca.")
    space = "normalised" if zca is False and not undone else "zca-absolute"
    labels = _load(path.with_name(f"labels_{suffix}"))
    return Imported("mtt", content, labels, space, float(_load(rate)) if rate.exists() else None, undone)


def _read_rfad(path: Path) -> Imported:
    with np.load(path, allow_pickle=False) as arrays:
        check_expansion(path, sum(entry.file_size for entry in arrays.zip.infolist()))
        if "jit" not in arrays:
            raise KeyError("jit")
        images, labels = torch.tensor(arrays["images"]), torch.tensor(arrays["labels"])
    return Imported("rfad", images, labels, "zca" if images.shape[1:2] == (3,) else "normalised")
