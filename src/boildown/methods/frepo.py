"""FRePo (Zhou, Nezhadarya and Ba, 2022): kernel ridge regression on the features of a pool of networks.

A ridge head fitted on the set should classify real images. That is the paper's loss. Settings add terms of ours:
the same head on features pooled over positions, and distances from real features to their class in the set.
"""

import math
from typing import final

import torch
from torch import Generator, Tensor, nn

from boildown.core.contracts import Footprint, Method, ParameterGroup
from boildown.core.task import Batch, Loss, Task
from boildown.methods import frepo_presets
from boildown.methods.frepo_presets import FRePoSettings
from boildown.ops.augment import augment_variously
from boildown.ops.clustering import squared_distances, to_class_means
from boildown.ops.ridge import half_squared_errors, label_margin, lenient, platt_errors, ridge_weights
from boildown.ops.sharding import Sharing
from boildown.training.pool import ModelPool


@final
class FRePo(Method):
    settings_type = FRePoSettings
    learns_labels = fits_kernel = gives_scores = mixes_networks = True
    boost_init = "ntk-coreset"

    def __init__(self, settings: FRePoSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.settings = settings
        self.sharing = Sharing.one_system(task, settings.real_batch, "balanced" if settings.balance else "natural")
        self.groups = self.sharing.groups
        self.pool = ModelPool(settings.pool_recipe(task), task, settings.pool_size, settings.lifetime)
        self.log_scale = nn.Parameter(torch.tensor(math.log(8)))

    @classmethod
    def default_protocol(cls, preset: str) -> str:
        return "frepo" if preset == "paper" else "plain"

    @classmethod
    def fast(cls, task: Task) -> FRePoSettings:
        return frepo_presets.fast(task)

    @classmethod
    def paper(cls, task: Task) -> FRePoSettings:
        return frepo_presets.paper(task)

    def first_targets(self, targets: Tensor) -> Tensor:
        return targets / math.sqrt(self.task.classes / 10) if self.settings.label_scaling else targets

    def parameter_groups(self) -> list[ParameterGroup]:
        return [([self.log_scale], 0.01)] if self.settings.platt else []

    def loss(self, synthetic: Batch, real: Batch, rng: Generator) -> Loss:
        settings, network = self.settings, self.pool.current
        rows = self._kernel_rows(synthetic, rng)
        embed, sizes = network.reader(moments=settings.moments > 0)
        support, *our_moments = self.sharing.rows(embed, rows.x).split(sizes, dim=1)
        features, *their_moments = embed(real.x).split(sizes, dim=1)
        errors = self._head_errors(support, rows, features, real, settings.ridge)
        if settings.coarse_heads:
            for ours, theirs in zip(network.coarser(support), network.coarser(features), strict=True):
                ridge = settings.ridge * math.sqrt(ours.shape[1] / support.shape[1])
                errors = errors + settings.coarse_heads * self._head_errors(ours, rows, theirs, real, ridge)
        distances = torch.zeros_like(errors)
        if settings.class_means:
            distances += settings.class_means * self._to_means(features, real.label, support, rows.label)
        for theirs, ours in zip(their_moments, our_moments, strict=True):
            distances += settings.moments / len(our_moments) * self._to_means(theirs, real.label, ours, rows.label)
        if settings.anchor:
            distances += settings.anchor * self._to_nearest(features, real.label, support, synthetic.label)
        errors = errors + distances.where(real.label < self.task.classes, 0)  # A memory's classes cannot move.
        return Loss((real.weight * errors).mean() - label_margin(synthetic.target), errors.detach())

    def advance(self, synthetic: Batch, step: int, rng: Generator) -> None:
        if step % self.settings.pool_every == 0:
            self.pool.age(synthetic, rng)
        self.pool.pick(rng)

    def idle_terms(self) -> dict[str, str]:
        networks, idle = [trainer.network for trainer in self.pool.trainers], {}
        if self.settings.moments and not any(network.block_channels for network in networks):
            idle["moments"] = "the network has no feature maps"
        if self.settings.coarse_heads and all(network.last_map == (1, 1) for network in networks):
            idle["coarse_heads"] = "the network's features have no positions"
        return idle

    def replay_key(self) -> int | None:
        return None if self.pool.current.users_own else self.pool.chosen

    def footprint(self, examples: int) -> Footprint:
        return Footprint(examples * self._copies(examples) * (1 + self.settings.flip))

    def _copies(self, examples: int) -> int:
        augmented = 1 if self.settings.augment == "none" else math.ceil(self.settings.least_rows / examples)
        return augmented + self.settings.keep_plain

    def _kernel_rows(self, synthetic: Batch, rng: Generator) -> Batch:
        """Augmented copies of the set, as networks will see it. Any that are left as they are come first."""
        settings, copies = self.settings, self._copies(len(synthetic))
        images = synthetic.x.repeat(copies, 1, 1, 1)
        plain = len(synthetic) if settings.keep_plain or settings.anchor else 0
        varied = augment_variously(images[plain:], settings.augment, self.task.mirror, rng, settings.augment_share)
        images = torch.cat([images[:plain], varied])
        if settings.flip:
            images, copies = torch.cat([images, images.flip(3)]), 2 * copies
        return Batch.of(images, synthetic.label.repeat(copies), synthetic.target.repeat(copies, 1))

    def _head_errors(self, support: Tensor, rows: Batch, features: Tensor, real: Batch, ridge: float) -> Tensor:
        """Each real example's error under a ridge head that is fitted on the set."""
        predicted = features @ ridge_weights(support, rows.target, ridge)
        if self.settings.platt:
            return lenient(platt_errors(predicted, real.label, self.log_scale), self.settings.leniency)
        return half_squared_errors(predicted, real.target)

    def _to_means(self, real: Tensor, labels: Tensor, ours: Tensor, our_labels: Tensor) -> Tensor:
        """Each real example's squared distance to the set's mean for its class, in units of the real variance.

        Its mean over a class differs by a constant from the distance between the two means.
        """
        return to_class_means(real, labels, ours, our_labels, self.task.outputs) / self.sharing.variance(real)

    def _to_nearest(self, real: Tensor, labels: Tensor, ours: Tensor, our_labels: Tensor) -> Tensor:
        """The same for the nearest image of its class, among the first rows of `ours`."""
        distances = squared_distances(real, ours[: len(our_labels)]).where(labels[:, None] == our_labels, torch.inf)
        return distances.amin(1) / self.sharing.variance(real)
