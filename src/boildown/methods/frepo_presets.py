"""FRePo's settings, and their values for each kind of protocol. None depends on how long the run is."""

import math
from dataclasses import dataclass, replace

from boildown.core.contracts import MethodSettings
from boildown.core.recipe import AUGMENTATIONS, Recipe
from boildown.core.settings import setting
from boildown.core.task import Task
from boildown.methods.cost import affordable_steps

# A stage of this many classes learns general images alone, and gains more from cheaper steps than from the memory.
_SELF_SUFFICIENT_CLASSES = 10
_MOST_DOUBLED = 1000  # Images, below which the kernel can afford to hold each twice.


@dataclass(frozen=True, kw_only=True)
class FRePoSettings(MethodSettings):
    real_batch: int = setting(256, "Real images in each step.", at_least=1)
    balance: bool = setting(True, "Draw every class equally often, however rare.")
    ridge: float = setting(1e-3, "Regulariser, relative to the mean kernel diagonal.", at_least=1e-10)
    platt: bool = setting(True, "Score predictions by cross-entropy at a learned temperature, not squared error.")
    leniency: float = setting(0.0, "Weigh a real example by its class's probability to this power.", at_least=0)
    flip: bool = setting(False, "Append the mirrored set to the kernel.")
    augment: str = setting("none", "Augmentation of the set before the kernel.", choices=AUGMENTATIONS)
    augment_share: float = setting(1.0, "Share of the kernel's images that are augmented.", at_least=0, at_most=1)
    keep_plain: bool = setting(False, "Append the set as it is to its augmented copies.")
    least_rows: int = setting(60, "A smaller set fills the kernel to this size with augmented copies.", at_least=1)
    coarse_heads: float = setting(0.0, "Weight of further heads, on ever more pooled features.", at_least=0)
    class_means: float = setting(0.0, "Weight of the gap between each class's real and set features.", at_least=0)
    moments: float = setting(0.0, "Weight of that gap in the mean and size of each block's channels.", at_least=0)
    anchor: float = setting(0.0, "Weight of each real example's distance to its class's nearest image.", at_least=0)
    pool_size: int = setting(4, "Networks in the pool; each step uses one.", at_least=1)
    lifetime: int = setting(100, "Updates that a network gets before it is replaced.", at_least=0)
    pool_lr: float = setting(1e-3, "Adam's rate for pool networks.", at_least=0)
    pool_batch: int = setting(100, "Largest batch for pool networks.", at_least=1)
    pool_every: int = setting(2, "Steps between updates of the pool.", at_least=1)
    pool_augment: str = setting("frepo", "Augmentation while pool networks train.", choices=AUGMENTATIONS)
    label_scaling: bool = setting(False, "Start labels at 1/sqrt(classes/10) of their size.")

    def pool_recipe(self, task: Task) -> Recipe:
        """One update of a pool network, with the protocol's loss and mirroring."""
        wanted = task.protocol.recipe
        decay = {"optimiser": "adamw", "weight_decay": wanted.weight_decay} if wanted.optimiser == "adamw" else {}
        own = {"network": self.network, "width": self.width, "lr": self.pool_lr, "batch": self.pool_batch}
        return Recipe(loss=wanted.loss, flip=wanted.flip, steps=1, augment=self.pool_augment).updated(own | decay)


def fast(task: Task) -> FRePoSettings:
    if task.protocol.backbone:  # Its features are fixed, and painting will miss them by more than a close fit gains.
        return FRePoSettings(real_batch=1024, ridge=0.3, least_rows=1, pool_size=1, lifetime=0)
    settings = _for_cross_entropy(task) if task.protocol.hard_labels else _for_squared_error(task)
    return _for_growing(settings, task) if task.growing else settings


def _for_cross_entropy(task: Task) -> FRePoSettings:
    """The pool averages where most networks take a maximum or a stride: their gradients are mostly noise."""
    settings = FRePoSettings(
        steps=affordable_steps(task, 1000),
        network="conv-avg",
        image_lr=0.07,
        decay=0.01,
        real_batch=200,
        ridge=0.1,
        augment=task.protocol.recipe.augment,
        least_rows=min(300, 10 * task.start_images),
        coarse_heads=0.5,
        class_means=2.0,
        moments=15.0,
        pool_size=2,
        pool_lr=2e-3,
        pool_batch=50,
        pool_augment=task.protocol.recipe.augment,
    )
    if task.colour:
        return settings
    # Grey sets gain from a closer fit and a pool that has learned more. Colour ones lose.
    closer = replace(settings, least_rows=min(600, 10 * task.start_images), real_batch=400, ridge=0.05)
    return replace(closer, steps=affordable_steps(task, 800), pool_lr=5e-3, pool_every=1, lifetime=200)


def _for_squared_error(task: Task) -> FRePoSettings:
    # Whitened sets gain from being robust to augmentation, and tiny ones from the copies that it gives.
    augmented = task.colour or task.start_images < FRePoSettings.least_rows
    settings = FRePoSettings(
        steps=affordable_steps(task, 1500),
        label_lr=0.01 if task.colour else 0.003,
        image_lr=0.022 if task.colour else 0.03,
        network="conv,conv-bn" if task.colour else "conv",
        pool_every=3 if task.colour else 2,
        lifetime=60 if task.colour else 100,
        clamp=not task.colour,  # Whitened sets want more contrast than [0, 1] allows.
        platt=not (task.private and task.colour),  # Cross-entropy would chase the hard cases, which a stand-in invents.
        augment="frepo" if augmented else "none",
        ridge=1e-2 if augmented else 1e-3,
    )
    return settings if task.growing or task.start_images > task.examples else _for_free_pixels(settings, task)


def _for_free_pixels(settings: FRePoSettings, task: Task) -> FRePoSettings:
    """They fit their pool closely, so the pool must be like the networks that will train on them."""
    width = 16 * round(math.sqrt(task.examples * task.values) / 140)  # The more values, the wider a pool they need.
    settings = replace(
        settings,
        network="conv",
        width=min(max(width, settings.width), 64, task.protocol.recipe.width),
        lifetime=300,
        pool_every=1,
        pool_batch=min(max(32, task.examples // 3), settings.pool_batch),
        image_lr=0.02,
        label_lr=0.005,
        decay=0.015,  # Without it, gradient noise builds up wherever the loss is flat, and networks train worse.
    )
    many = task.examples >= settings.least_rows
    # Those networks see each image in many guises, and the kernel comes closer to that with two than with one.
    doubled = many and task.examples < _MOST_DOUBLED
    if not task.colour:
        return replace(settings, augment="frepo", ridge=1e-2, keep_plain=True) if doubled else settings
    if many and task.coarse and _trains_briefly(task):
        return _for_many_coarse_images(settings, task)
    if many:
        settings = replace(settings, real_batch=512, augment_share=0.4, flip=doubled and task.mirror)
    if task.private:
        return settings
    # Much of a colour dataset is beyond any tiny set, and chasing it costs the rest.
    settings = replace(settings, leniency=0.5, coarse_heads=0.5)
    ridge = _loose_ridge(task) if _trains_briefly(task) else 0.02
    return replace(settings, ridge=ridge, real_batch=256 if task.classes <= 20 else 512) if many else settings


def _trains_briefly(task: Task) -> bool:
    return not task.protocol.recipe.steps_by_size


def _loose_ridge(task: Task) -> float:
    """A short training cannot fit many images closely, so the head must not either."""
    return min(0.3, task.examples / 1600)


def _for_many_coarse_images(settings: FRePoSettings, task: Task) -> FRePoSettings:
    """Values move far before their rounding does."""
    loose = replace(settings, ridge=_loose_ridge(task), coarse_heads=0.5, class_means=1.0, augment_share=0.8)
    return replace(loose, real_batch=512, image_lr=0.05, label_lr=0.015, pool_size=2, lifetime=200, pool_batch=64)


def _for_growing(settings: FRePoSettings, task: Task) -> FRePoSettings:
    """Images that only tell a few classes apart say little against later ones, so they must also look like their class.

    With few classes the labels stay fixed, because the scales that separate stages learn for them would not agree.
    """
    if task.classes >= _SELF_SUFFICIENT_CLASSES:
        if task.protocol.hard_labels or task.private or not task.colour:
            return replace(settings, joint=False)
        general = replace(
            settings, ridge=max(0.06, _loose_ridge(task)), leniency=0.5, coarse_heads=0.5, class_means=1.0
        )
        return replace(general, joint=False, network="conv", image_lr=0.04)
    return replace(
        settings,
        steps=settings.steps * min(task.examples + 30, 200) // 200,
        real_batch=min(32 * task.classes, settings.real_batch),
        anchor=0.0 if settings.class_means else min(1, 2 / task.classes),
        platt=False,
        label_lr=0.0,
    )


def paper(task: Task) -> FRePoSettings:
    return FRePoSettings(
        steps=500_000,
        network="conv-bn",
        width=128,
        optimiser="lamb",
        image_lr=3e-4,
        label_lr=3e-4,
        final_lr=0.1,
        clamp=False,
        init="random",
        max_examples=0,
        real_batch=1024,
        balance=False,
        ridge=1e-6,
        platt=False,
        least_rows=1,
        flip=task.mirror and task.examples < _MOST_DOUBLED,
        pool_size=10,
        pool_lr=3e-4,
        pool_batch=1000,
        pool_every=1,
        pool_augment="none",
        label_scaling=True,
    )
