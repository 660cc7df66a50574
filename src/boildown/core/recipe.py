"""How a network is trained on a set: plain data, stored in the set's file."""

import math
from dataclasses import dataclass, replace

from boildown.core.settings import Settings, setting

AUGMENTATIONS = ("none", "frepo", "dsa")


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    network: str = setting("conv", "Architecture.")
    width: int = setting(32, "Channels in the first layer.", at_least=1)
    loss: str = setting("mse", "Half squared error on targets, or cross-entropy on labels.", choices=("mse", "ce"))
    optimiser: str = setting("adam", "Optimiser.", choices=("adam", "sgd"))
    lr: float = setting(1e-3, "Peak learning rate.", at_least=0)
    momentum: float = setting(0.0, "Momentum of SGD.", at_least=0, at_most=1)
    weight_decay: float = setting(0.0, "L2 penalty.", at_least=0)
    steps: int = setting(500, "Updates, when epochs is 0.", at_least=0)
    epochs: int = setting(0, "Passes over the set.", at_least=0)
    batch: int = setting(100, "Largest batch.", at_least=1)
    warmup: int = setting(0, "Updates over which the rate rises from 0.", at_least=0)
    schedule: str = setting("constant", "Decay of the rate.", choices=("constant", "cosine", "drop"))
    augment: str = setting("none", "Augmentation family.", choices=AUGMENTATIONS)
    flip: bool = setting(False, "Whether mirroring is among the augmentations.")
    centre: bool = setting(False, "Subtract the untrained network's output.")
    label_scale: float = setting(1.0, "Factor on the targets, divided out of the loss.", at_least=1e-6)

    def updates(self, examples: int) -> int:
        return self.epochs * math.ceil(examples / self.batch) if self.epochs else self.steps

    def rate(self, step: int, examples: int) -> float:
        if step < self.warmup:
            return self.lr * step / self.warmup
        if self.schedule == "cosine":
            return self.lr * cosine((step - self.warmup) / (self.updates(examples) - self.warmup), final=0.01)
        return self.lr / 10 if self.schedule == "drop" and step >= self.drop_step(examples) else self.lr

    def drop_step(self, examples: int) -> int:
        """The first update at a tenth of the rate: just after halfway."""
        return (self.epochs // 2 + 1) * math.ceil(examples / self.batch)


def cosine(progress: float, final: float) -> float:
    """Fall from 1 to `final` as `progress` goes from 0 to 1."""
    return final + (1 - final) * (1 + math.cos(math.pi * progress)) / 2


def quick_recipe(channels: int) -> Recipe:
    return Recipe(warmup=125, schedule="cosine", augment="frepo", flip=channels == 3)


def frepo_recipe(channels: int, examples: int) -> Recipe:
    # The authors list steps for some set sizes only; any other size takes the nearest.
    listed = {10: 1000, 100: 2000, 200: 20_000, 400: 5000, 500: 5000, 1000: 10_000, 2000: 40_000}
    steps = listed[min(listed, key=lambda size: abs(math.log(size / examples)))]
    return replace(quick_recipe(channels), width=128, lr=3e-4, warmup=500, steps=steps, batch=500)


def probe_recipe(backbone: str) -> Recipe:
    """A linear head on a frozen backbone's features, which have unit length."""
    return Recipe(network=backbone, optimiser="sgd", lr=1.0, momentum=0.9, steps=500, batch=1000, schedule="cosine")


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
