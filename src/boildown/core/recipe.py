"""How a network is trained on a set: the part of a protocol that a training loop reads."""

import math
from dataclasses import dataclass

from boildown.core.settings import Settings, setting

AUGMENTATIONS = ("none", "crop", "frepo", "dsa")
_ADAM_MOMENTUM = 0.9
_RISING_SHARE = 0.3  # Of a one-cycle schedule.
# FRePo's authors list updates for these set sizes only; any other size takes the nearest.
_UPDATES_BY_SIZE = {10: 1000, 100: 2000, 200: 20_000, 400: 5000, 500: 5000, 1000: 10_000, 2000: 40_000}


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    network: str = setting("conv", "Architecture, or several with commas between them.")
    width: int = setting(32, "Channels in the first layer.", at_least=1)
    loss: str = setting(
        "mse", "Half squared error, or cross-entropy on labels or on targets.", choices=("mse", "ce", "soft-ce")
    )
    optimiser: str = setting(
        "adam", "Optimiser; lbfgs is logistic regression.", choices=("adam", "adamw", "sgd", "lbfgs")
    )
    lr: float = setting(1e-3, "Peak learning rate.", at_least=0)
    momentum: float = setting(0.0, "Momentum of SGD.", at_least=0, at_most=1)
    weight_decay: float = setting(0.0, "L2 penalty, or AdamW's decay.", at_least=0)
    steps: int = setting(500, "Updates, when neither epochs nor steps_by_size is set.", at_least=0)
    steps_by_size: bool = setting(False, "Take as many updates as FRePo's authors do for a set of this size.")
    steps_grow: bool = setting(False, "Multiply `steps` by the root of the set's size over 100, if that is more.")
    epochs: int = setting(0, "Passes over the set.", at_least=0)
    batch: int = setting(100, "Largest batch.", at_least=1)
    warmup: int = setting(0, "Updates over which the rate rises from 0.", at_least=0)
    schedule: str = setting("constant", "Course of the rate.", choices=("constant", "cosine", "drop", "one-cycle"))
    augment: str = setting("none", "Augmentation family.", choices=(*AUGMENTATIONS, "resized-crop"))
    flip: bool = setting(False, "Whether mirroring is among the augmentations.")
    standardise: bool = setting(False, "Scale each channel by the training examples' own mean and deviation.")
    centre: bool = setting(False, "Subtract the untrained network's output.")
    label_scale: float = setting(1.0, "Factor on the targets, divided out of the loss.", at_least=1e-6)

    @property
    def networks(self) -> list[str]:
        return [name.strip() for name in self.network.split(",")]

    def updates(self, examples: int) -> int:
        if self.epochs:
            return self.epochs * math.ceil(examples / self.batch)
        if self.steps_by_size:
            return _UPDATES_BY_SIZE[min(_UPDATES_BY_SIZE, key=lambda size: abs(math.log(size / examples)))]
        return round(self.steps * max(1, examples / 100) ** 0.5) if self.steps_grow else self.steps

    def rate(self, step: int, examples: int) -> float:
        if step < self.warmup:
            return self.lr * step / self.warmup
        if self.schedule == "cosine":
            return self.lr * cosine((step - self.warmup) / (self.updates(examples) - self.warmup), final=0.01)
        if self.schedule == "one-cycle":
            return self._one_cycle(step, examples, self.lr / 25, self.lr, self.lr / 25e4)
        return self.lr / 10 if self.schedule == "drop" and step >= self.drop_step(examples) else self.lr

    def momentum_at(self, step: int, examples: int) -> float:
        if self.schedule == "one-cycle":
            return self._one_cycle(step, examples, 0.95, 0.85, 0.95)
        return self.momentum if self.optimiser == "sgd" else _ADAM_MOMENTUM

    def drop_step(self, examples: int) -> int:
        """The first update at a tenth of the rate: just after halfway."""
        return (self.epochs // 2 + 1) * math.ceil(examples / self.batch)

    def _one_cycle(self, step: int, examples: int, first: float, middle: float, last: float) -> float:
        """The course that torch's OneCycleLR gives a value."""
        turn, end = _RISING_SHARE * self.updates(examples) - 1, self.updates(examples) - 1
        if step < turn:
            return middle + (first - middle) * cosine(step / turn, final=0)
        return last + (middle - last) * cosine((step - turn) / (end - turn), final=0)


def cosine(progress: float, final: float) -> float:
    """Fall from 1 to `final` as `progress` goes from 0 to 1."""
    return final + (1 - final) * (1 + math.cos(math.pi * progress)) / 2


def dc_recipe(lr: float = 0.01) -> Recipe:
    return Recipe(
        network="convnet",
        width=128,
        loss="ce",
        optimiser="sgd",
        lr=lr,
        momentum=0.9,
        weight_decay=5e-4,
        epochs=1000,
        batch=256,
        schedule="drop",
        augment="dsa",
        flip=True,
    )
