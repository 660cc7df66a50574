"""FRePo's settings, and its recipes. None depends on how long the run is."""

import math
from dataclasses import dataclass, replace

from boildown.core.contracts import MethodSettings
from boildown.core.recipe import AUGMENTATIONS, Recipe
from boildown.core.settings import setting
from boildown.core.task import Task
from boildown.methods.cost import affordable_steps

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

    def unused(self) -> dict[str, str]:
        unused = {} if self.platt else {"leniency": "platt is off"}
        if self.augment == "none":
            unused |= dict.fromkeys(("augment_share", "least_rows"), "augment is none")
        if not self.lifetime:
            unused |= dict.fromkeys(("pool_lr", "pool_batch", "pool_augment"), "the pool never trains")
        return unused

    def pool_recipe(self, task: Task) -> Recipe:
        """One update of a pool network, with the protocol's loss and mirroring."""
        wanted = task.protocol.recipe
        decay = {"optimiser": "adamw", "weight_decay": wanted.weight_decay} if wanted.optimiser == "adamw" else {}
        own = {"network": self.network, "width": self.width, "lr": self.pool_lr, "batch": self.pool_batch}
        return Recipe(loss=wanted.loss, flip=wanted.flip, steps=1, augment=self.pool_augment).updated(own | decay)


# The pool averages where most networks take a maximum or a stride, whose gradients are mostly noise.
_HARD_LABELS = FRePoSettings(
    network="conv-avg",
    image_lr=0.07,
    decay=0.01,
    coarse_heads=0.5,
    class_means=2.0,
    moments=15.0,
    pool_size=2,
    pool_batch=50,
)
# These sets fit their pool closely, so it must be like the networks that will train on them.
_LEARNED_LABELS = FRePoSettings(
    steps=1500, image_lr=0.02, label_lr=0.005, decay=0.015, augment="frepo", lifetime=300, pool_every=1
)
RECIPES = {
    "hard labels, colour": replace(_HARD_LABELS, steps=1000, real_batch=200, ridge=0.1, least_rows=300, pool_lr=2e-3),
    "hard labels, grey": replace(
        _HARD_LABELS, steps=800, real_batch=400, ridge=0.05, least_rows=600, pool_lr=5e-3, pool_every=1, lifetime=200
    ),
    "learned labels, colour": replace(
        _LEARNED_LABELS, ridge=0.02, clamp=False, flip=True, augment_share=0.4, leniency=0.5, coarse_heads=0.5
    ),
    "learned labels, grey": replace(_LEARNED_LABELS, ridge=0.01, keep_plain=True),
}


def fast(task: Task) -> FRePoSettings:
    """A row of `RECIPES`, fitted to the set's size."""
    labels, wanted = "hard" if task.protocol.hard_labels else "learned", task.protocol.recipe
    recipe = RECIPES[f"{labels} labels, {'colour' if task.colour else 'grey'}"]
    recipe = replace(recipe, steps=affordable_steps(task, recipe.steps))
    if task.protocol.hard_labels:
        least_rows = min(recipe.least_rows, 10 * task.start_images)
        return replace(recipe, least_rows=least_rows, augment=wanted.augment, pool_augment=wanted.augment)
    doubled = task.start_images < _MOST_DOUBLED
    width = 16 * round(math.sqrt(task.examples * task.values) / 140)  # The more values, the wider a pool they need.
    recipe = replace(
        recipe,
        width=min(max(width, recipe.width), 64, wanted.width),
        pool_batch=min(max(32, task.examples // 3), recipe.pool_batch),
        flip=recipe.flip and doubled and task.mirror,
        keep_plain=recipe.keep_plain and doubled,
    )
    if task.colour and task.classes > 20:
        recipe = replace(recipe, real_batch=512)
    if (
        task.colour and not wanted.steps_by_size
    ):  # A short training cannot fit many images closely, so the head must not.
        recipe = replace(recipe, ridge=min(max(0.01, task.examples / 1600), 0.3))
    return recipe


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
