"""FRePo (Zhou, Nezhadarya and Ba, 2022): kernel ridge regression on the features of a pool of networks."""

import math
from dataclasses import dataclass, replace
from typing import final

import torch
from torch import Generator, Tensor, nn

from boildown.core.contracts import Method, MethodSettings, ParameterGroup, affordable_steps
from boildown.core.recipe import AUGMENTATIONS, Recipe, frepo_recipe
from boildown.core.settings import setting
from boildown.core.task import Batch, Group, Loss, Task
from boildown.ops.augment import augment_variously
from boildown.ops.clustering import squared_distances
from boildown.ops.ridge import half_squared_errors, label_margin, platt_errors, ridge_weights
from boildown.ops.sharding import shared_rows
from boildown.training.pool import ModelPool

# A stage of this many classes learns general images alone, and gains more from cheaper steps than from the memory.
_SELF_SUFFICIENT_CLASSES = 10


@dataclass(frozen=True, kw_only=True)
class FRePoSettings(MethodSettings):
    real_batch: int = setting(256, "Real images in each step.", at_least=1)
    balance: bool = setting(True, "Draw every class equally often, however rare.")
    ridge: float = setting(1e-3, "Regulariser, relative to the mean kernel diagonal.", at_least=1e-10)
    platt: bool = setting(True, "Score predictions by cross-entropy at a learned temperature, not squared error.")
    flip: bool = setting(False, "Append the mirrored set to the kernel.")
    augment: str = setting("none", "Augmentation of the set before the kernel.", choices=AUGMENTATIONS)
    augment_share: float = setting(1.0, "Share of the kernel's images that are augmented.", at_least=0, at_most=1)
    keep_plain: bool = setting(False, "Append the set as it is to its augmented copies.")
    least_rows: int = setting(60, "A smaller set fills the kernel to this size with augmented copies.", at_least=1)
    anchor: float = setting(0.0, "Weight of each real example's distance to its class's nearest image.", at_least=0)
    pool_size: int = setting(4, "Networks in the pool; each step uses one.", at_least=1)
    lifetime: int = setting(100, "Updates that a network gets before it is replaced.", at_least=0)
    pool_lr: float = setting(1e-3, "Adam's rate for pool networks.", at_least=0)
    pool_batch: int = setting(100, "Largest batch for pool networks.", at_least=1)
    pool_every: int = setting(2, "Steps between updates of the pool.", at_least=1)
    pool_augment: str = setting("frepo", "Augmentation while pool networks train.", choices=AUGMENTATIONS)
    label_scaling: bool = setting(False, "Start labels at 1/sqrt(classes/10) of their size.")
    recipe: str = setting("quick", "The protocol that the stored recipe follows.", choices=("quick", "frepo"))


def _for_long_runs(settings: FRePoSettings, task: Task) -> FRePoSettings:
    """A long run fits its pool closely, so the pool must be like the networks that will train on the set."""
    settings = replace(
        settings,
        network="conv",
        whitening="zca" if task.colour else settings.whitening,
        width=64 if task.length >= 8 else settings.width,
        lifetime=300,
        pool_every=1,
        pool_batch=min(max(32, task.examples // 3), settings.pool_batch),
        image_lr=0.02,
        label_lr=0.005,
        decay=0.015,  # Without it, gradient noise builds up wherever the loss is flat, and networks train worse.
    )
    if task.examples < settings.least_rows:
        return settings
    # Those networks see each image in many guises, and the kernel comes closer to that with two than with one.
    doubled = task.examples < 1000
    if task.colour:
        return replace(settings, real_batch=512, augment_share=0.4, flip=doubled and task.mirror_safe)
    return replace(settings, augment="frepo", ridge=1e-2, keep_plain=True) if doubled else settings


@final
class FRePo(Method):
    learns_labels = fits_kernel = gives_scores = True
    boost_init = "ntk-coreset"

    def __init__(self, settings: FRePoSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.settings = settings
        draw = "balanced" if settings.balance else "natural"
        self.groups = [Group(range(task.classes), settings.real_batch, draw, split="rows")]
        training = Recipe(
            network=settings.network,
            width=settings.width,
            lr=settings.pool_lr,
            steps=1,
            batch=settings.pool_batch,
            augment=settings.pool_augment,
            flip=task.mirror_safe,
        )
        self.pool = ModelPool(training, task, settings.pool_size, settings.lifetime)
        self.log_scale = nn.Parameter(torch.tensor(math.log(8)))

    @classmethod
    def fast(cls, task: Task) -> FRePoSettings:
        # Whitened sets gain from being robust to augmentation, and tiny ones from the copies that it gives.
        augmented = task.colour or task.starts < FRePoSettings.least_rows
        settings = FRePoSettings(
            steps=affordable_steps(task, 1500),
            label_lr=0.01 if task.colour else 0.003,
            image_lr=0.022 if task.colour else 0.03,
            network="conv,conv-bn" if task.colour else "conv",
            pool_every=3 if task.colour else 2,
            lifetime=60 if task.colour else 100,
            clamp=not task.colour,  # Whitened sets want more contrast than [0, 1] allows.
            augment="frepo" if augmented else "none",
            ridge=1e-2 if augmented else 1e-3,
        )
        if not task.growing:
            return _for_long_runs(settings, task) if task.length >= 1 and task.starts == task.examples else settings
        if task.classes >= _SELF_SUFFICIENT_CLASSES:
            return replace(settings, joint=False)
        # Images that only tell a few classes apart say little against later ones, so they must also look like their
        # class. Labels stay fixed, because the scales that separate stages learn for them would not agree.
        return replace(
            settings,
            steps=settings.steps * min(task.examples + 30, 200) // 200,
            real_batch=min(32 * task.classes, settings.real_batch),
            anchor=min(1, 2 / task.classes),
            platt=False,
            label_lr=0.0,
        )

    @classmethod
    def paper(cls, task: Task) -> FRePoSettings:
        return FRePoSettings(
            steps=500_000,
            network="conv-bn",
            width=128,
            optimiser="lamb",
            image_lr=3e-4,
            label_lr=3e-4,
            final_lr=0.1,
            whitening="zca",
            clamp=False,
            init="random",
            max_examples=0,
            real_batch=1024,
            balance=False,
            ridge=1e-6,
            platt=False,
            least_rows=1,
            flip=task.colour and task.examples < 1000,
            pool_size=10,
            pool_lr=3e-4,
            pool_batch=1000,
            pool_every=1,
            pool_augment="none",
            label_scaling=True,
            recipe="frepo",
        )

    def first_targets(self, targets: Tensor) -> Tensor:
        return targets / math.sqrt(self.task.classes / 10) if self.settings.label_scaling else targets

    def parameter_groups(self) -> list[ParameterGroup]:
        return [([self.log_scale], 0.01)] if self.settings.platt else []

    def loss(self, synthetic: Batch, real: Batch, rng: Generator) -> Loss:
        settings, network = self.settings, self.pool.current
        copies = 1 if settings.augment == "none" else math.ceil(settings.least_rows / len(synthetic))
        copies += settings.keep_plain
        images, targets = synthetic.x.repeat(copies, 1, 1, 1), synthetic.target.repeat(copies, 1)
        plain = len(synthetic) if settings.keep_plain or settings.anchor else 0  # The anchor measures to these.
        varied = augment_variously(images[plain:], settings.augment, self.task.mirror_safe, rng, settings.augment_share)
        images = torch.cat([images[:plain], varied])
        if settings.flip:
            images, targets = torch.cat([images, images.flip(3)]), targets.repeat(2, 1)
        support, features = shared_rows(self.task.hardware.world, network.embed, images), network.embed(real.x)
        predicted = features @ ridge_weights(support, targets, settings.ridge)
        if settings.platt:
            errors = platt_errors(predicted, real.label, self.log_scale)
        else:
            errors = half_squared_errors(predicted, real.target)
        if settings.anchor:
            errors = errors + settings.anchor * self._distances(features, real.label, support[:plain], synthetic.label)
        return Loss((real.weight * errors).mean() - label_margin(synthetic.target), errors.detach())

    def _distances(self, features: Tensor, labels: Tensor, support: Tensor, support_labels: Tensor) -> Tensor:
        """Each example's squared distance to the nearest image of its class, in units of the features' variance."""
        sums = torch.cat([features.sum(0), features.square().sum()[None], features.new_full((1,), len(features))])
        self.task.hardware.world.add_up(sums)
        variance = sums[-2] / sums[-1] - (sums[:-2] / sums[-1]).square().sum()
        nearest = squared_distances(features, support).where(labels[:, None] == support_labels, torch.inf).amin(1)
        return nearest.where(labels < self.task.classes, 0) / variance.clamp(min=1e-6 * sums[-2] / sums[-1] + 1e-20)

    def advance(self, synthetic: Batch, step: int, rng: Generator) -> None:
        if step % self.settings.pool_every == 0:
            self.pool.age(synthetic, rng)
        self.pool.pick(rng)

    def recipe(self, examples: int) -> Recipe:
        if self.settings.recipe == "frepo":
            return frepo_recipe(self.task.shape[0], examples)
        return super().recipe(examples)
