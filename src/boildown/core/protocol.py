"""Who will train on a set. Planning resolves this once, the pool imitates it, the file stores it, and scores follow it.

The rows of the table are fixed rulers. Never tune them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torch import Tensor

from boildown.core.errors import InputError, choose
from boildown.core.recipe import Recipe, dc_recipe

BACKBONE_PREFIX = "hf:"
# Small, unlike each other, and under Apache 2.0. `fit()` uses the first.
BACKBONES = "hf:facebook/dinov2-small,hf:microsoft/resnet-18"
# Scores also use the first of these that a set was not made with.
WITNESSES = ("hf:microsoft/resnet-50", "hf:microsoft/swin-tiny-patch4-window7-224", "hf:google/vit-base-patch16-224")
FINETUNE = "finetune"
_BRIEF_UPDATES = 500


class Scoring(NamedTuple):
    """What a score under a protocol can afford, and what it is set beside."""

    selector: str  # The one whose picks train it best.
    features: str  # That selectors compare.
    draws: int  # Random subsets for each size of a pruning.
    more_draws: int  # Over all networks, when a verdict is in doubt.
    check_images: int  # Test images for the closing check.
    least_check_images: int  # For each class.


_OF_NETWORKS = Scoring("kmeans", "pixels", 1, 18, 2000, 20)
_OF_HEADS = Scoring("herding", "network", 3, 30, 300, 4)  # A head costs little to fit, and a photo much to describe.
_OF_TUNING = _OF_HEADS._replace(draws=1, more_draws=6)


@dataclass(frozen=True)
class Protocol:
    name: str
    recipe: Recipe
    whitening: str = "none"  # Fitted on the real data, after which every protocol has standardised the channels.
    eight_bit: bool = False  # Whether pixels are clipped to their range and rounded, as in a PNG file.
    hard_labels: bool = False  # Whether learned labels would be lost.
    ridge_head: bool = False  # Whether a kernel ridge head replaces the trained one.

    @property
    def pretrained_model(self) -> str | None:
        """The one that the first network builds on, whether frozen or tuned."""
        return self.recipe.networks[0] if is_backbone(self.recipe.network) else None

    @property
    def is_tuned(self) -> bool:
        """Whether a pretrained model's own weights are trained."""
        return self.name == FINETUNE

    @property
    def backbone(self) -> str | None:
        """The frozen model that turns pixels into what the first network sees, if there is one."""
        return None if self.is_tuned else self.pretrained_model

    @property
    def scoring(self) -> Scoring:
        return _OF_TUNING if self.is_tuned else _OF_HEADS if self.backbone else _OF_NETWORKS

    @property
    def is_solved(self) -> bool:
        """Whether its model is found by a solver, which takes a moment and has no luck, and not by updates."""
        return self.recipe.optimiser == "lbfgs"

    @property
    def soft_labels(self) -> bool:
        return self.recipe.loss == "soft-ce" and not self.hard_labels

    def changed(self, **recipe: Any) -> Protocol:
        return replace(self, recipe=replace(self.recipe, **recipe))

    def with_network(self, network: str, fallback: Protocol) -> Protocol:
        """Swap the network and keep the rest. A backbone brings its own training, and `fallback` takes that away."""
        if self.is_tuned:
            if not is_backbone(network):
                raise InputError(
                    f"The {FINETUNE} protocol starts from a pretrained model, and {network} is none. Give --network as "
                    "hf:OWNER/MODEL or hf:FOLDER, or leave --protocol out."
                )
            return self.changed(network=network)
        if is_backbone(network):
            return pretrained(network).with_labels_of(self)
        return (fallback.with_labels_of(self) if self.backbone else self).changed(network=network)

    def swapped_for(self, name: str, sizes: Sizes) -> Protocol:
        """Another row, for a set made for this one. No paper fixes how fine-tuning mirrors, so the set says."""
        chosen = named(name, sizes).with_labels_of(self)
        return chosen.changed(flip=self.recipe.flip) if chosen.is_tuned else chosen

    def untuned(self) -> Protocol:
        """Selectors and teachers leave a pretrained model frozen."""
        return pretrained(self.recipe.network).with_labels_of(self) if self.is_tuned else self

    def with_soft_labels(self) -> Protocol:
        """Cross-entropy on each image's row of probabilities, in place of its class."""
        return replace(self.changed(loss="soft-ce"), hard_labels=False)

    def with_hard_labels(self) -> Protocol:
        """The same training on classes alone."""
        return replace(self.changed(loss="ce") if self.recipe.loss == "soft-ce" else self, hard_labels=True)

    def with_labels_of(self, other: Protocol) -> Protocol:
        """Use the soft labels of a set made for `other`. Squared error on the targets does so already."""
        return self.with_soft_labels() if other.soft_labels and self.hard_labels else self

    def each_network(self) -> list[Protocol]:
        return [self.changed(network=name) for name in self.recipe.networks]

    def for_picking(self) -> list[Protocol]:
        """The networks that real images are picked for: every pretrained model, or else the first."""
        return self.each_network() if self.backbone else self.each_network()[:1]

    def abridged(self, examples: int) -> Protocol:
        """The same pixels, labels, loss and augmentation, with networks and a schedule that take seconds."""
        recipe = self.recipe
        if recipe.width <= _QUICK.width and recipe.updates(examples) <= _BRIEF_UPDATES:
            return self
        if recipe.loss == "mse":
            return replace(self, recipe=replace(_QUICK, network=recipe.network, flip=recipe.flip, centre=recipe.centre))
        return self.changed(width=_QUICK.width, batch=min(recipe.batch, _QUICK.batch)).shortened(
            _BRIEF_UPDATES, examples
        )

    def shortened(self, updates: int, examples: int) -> Protocol:
        """The same schedule, squeezed into about `updates` if it is longer."""
        recipe = self.recipe
        if (share := updates / max(1, recipe.updates(examples))) >= 1:
            return self
        length = {
            "epochs": math.ceil(share * recipe.epochs),
            "steps": updates,
            "steps_by_size": False,
            "steps_grow": False,
        }
        return self.changed(**length, warmup=round(share * recipe.warmup))

    def as_kept(self, images: Tensor, pixel_range: tuple[float, float]) -> Tensor:
        """What is left of images in the files that this training reads."""
        return to_eight_bits(images, pixel_range) if self.eight_bit else images


def to_eight_bits(images: Tensor, pixel_range: tuple[float, float]) -> Tensor:
    low, high = pixel_range
    return (((images - low) / (high - low)).clamp(0, 1) * 255).round() / 255 * (high - low) + low


def to_levels(images: Tensor, pixel_range: tuple[float, float] = (0, 1)) -> Tensor:
    """The bytes that a PNG file would hold."""
    low, high = pixel_range
    return (((images - low) / (high - low)).clamp(0, 1) * 255).round().byte()


class Sizes(NamedTuple):
    """All that a row may depend on."""

    channels: int
    classes: int
    ipc: int


_QUICK = Recipe(warmup=125, schedule="cosine", augment="frepo")
_WIDE = replace(_QUICK, width=128, lr=3e-4, warmup=500, steps_by_size=True, batch=500)
_PLAIN = Recipe(
    network="vgg,cnn,resnet",
    loss="ce",
    optimiser="adamw",
    lr=3e-3,
    weight_decay=0.05,
    steps_grow=True,
    batch=50,
    schedule="one-cycle",
    augment="crop",
    standardise=True,
)
_TUNING = Recipe(
    network="hf:microsoft/resnet-18",
    loss="ce",
    lr=1e-3,
    steps=50,
    steps_grow=True,
    batch=32,
    warmup=5,
    schedule="cosine",
    augment="resized-crop",
)


def _mirroring_colour(recipe: Recipe, sizes: Sizes) -> Recipe:
    return replace(recipe, flip=sizes.channels == 3)


def _rfad(sizes: Sizes) -> Recipe:
    """Its authors stop early on real labelled images, which a set on its own does not have."""
    return Recipe(
        network="conv-rfad",
        width=1024,
        optimiser="sgd",
        momentum=0.9,
        lr=1e-3 * 2 / sizes.classes,
        steps=2000,
        batch=500,
        centre=True,
        label_scale=8.0 if sizes.ipc < 10 else 2.0,
    )


PROTOCOLS: dict[str, Callable[[Sizes], Protocol]] = {
    "plain": lambda sizes: Protocol("plain", _mirroring_colour(_PLAIN, sizes), eight_bit=True, hard_labels=True),
    "pretrained": lambda sizes: pretrained(BACKBONES),
    FINETUNE: lambda sizes: Protocol(FINETUNE, _mirroring_colour(_TUNING, sizes), eight_bit=True, hard_labels=True),
    "quick": lambda sizes: Protocol("quick", _mirroring_colour(_QUICK, sizes), "zca"),
    "frepo": lambda sizes: Protocol("frepo", _mirroring_colour(_WIDE, sizes), "zca"),
    "krr": lambda sizes: Protocol("krr", _mirroring_colour(_WIDE, sizes), "zca", ridge_head=True),
    "dc": lambda sizes: Protocol("dc", dc_recipe(), hard_labels=True),
    "rfad": lambda sizes: Protocol("rfad", _rfad(sizes), "zca"),
}


def named(name: str, sizes: Sizes) -> Protocol:
    return choose("protocol", name, PROTOCOLS)(sizes)


def pretrained(backbones: str) -> Protocol:
    """Logistic regression on a frozen backbone's features, which have unit length. scikit-learn's alpha is 0.01."""
    head = Recipe(network=backbones, loss="ce", optimiser="lbfgs", weight_decay=0.01, steps=0)
    return Protocol("pretrained", head, eight_bit=True, hard_labels=True)


def tuned_share(batch_norm: bool) -> float:
    """Of the head's rate, for pretrained weights. At a ResNet's, DINOv2 loses most of what it knew."""
    return 0.1 if batch_norm else 0.01


def probe(backbone: str) -> Protocol:
    """The same head, trained step by step, as methods and sets of format 1 train it."""
    head = Recipe(network=backbone, optimiser="sgd", lr=1.0, momentum=0.9, steps=500, batch=1000, schedule="cosine")
    return Protocol("probe", head, "spectral")


def is_backbone(network: str) -> bool:
    return network.startswith(BACKBONE_PREFIX)
