"""FRePo (Zhou, Nezhadarya and Ba, 2022): kernel ridge regression on the features of a pool of networks.

A ridge head fitted on the set should classify real images. That is the paper's loss. Settings add terms of ours:
the same head on features pooled over positions, and distances from real features to their class in the set.
"""

import math
from typing import NamedTuple, final

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from boildown.core.contracts import Footprint, Method, ParameterGroup
from boildown.core.hardware import like
from boildown.core.past import Past
from boildown.core.task import Batch, Loss, Task
from boildown.methods import frepo_presets
from boildown.methods.frepo_presets import FRePoSettings
from boildown.ops.augment import augment_variously, mixed
from boildown.ops.clustering import class_means, squared_distances
from boildown.ops.ridge import half_squared_errors, label_margin, lenient, platt_errors, ridge_weights
from boildown.ops.sharding import Sharing
from boildown.training.pool import ModelPool

_RECALLED = 200  # Of the past's images in one step, unless twice the set is more.


class _Seen(NamedTuple):
    """A batch as a network of the pool sees it."""

    rows: Batch
    heads: list[Tensor]  # The features for each head, ever more pooled.
    moments: list[Tensor]

    def head(self, i: int, ridge: float) -> Tensor:
        roots = self.rows.weight.sqrt()[:, None]
        return ridge_weights(roots * self.heads[i], roots * self.rows.target, ridge)

    def means(self, i: int, classes: int) -> Tensor:
        """Each class's, of the features and then of each block's moments."""
        return class_means([self.heads[0], *self.moments][i], self.rows.label, self.rows.weight, classes)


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
        self.past: Past | None = None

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

    def recall(self, past: Past) -> Tensor:
        """Real images stay, as the places at which to ask the past's head."""
        self.past = past
        return (past.shares == 1).float()

    def loss(self, synthetic: Batch, real: Batch, rng: Generator) -> Loss:
        settings, network = self.settings, self.pool.current
        embed, sizes = network.reader(moments=settings.moments > 0)

        def seen(rows: Batch, described: Tensor) -> _Seen:
            features, *moments = described.split(sizes, dim=1)
            return _Seen(rows, [features, *(network.coarser(features) if settings.coarse_heads else ())], moments)

        rows = self._kernel_rows(synthetic, rng)
        ours, theirs = seen(rows, self.sharing.rows(embed, rows.x)), seen(real, embed(self._queries(real, rng)))
        earlier, shares = None, torch.zeros_like(real.weight)
        if self.past:
            with torch.no_grad():
                rows = self._kernel_rows(self._earlier(self.past, synthetic, rng), rng)
                earlier = seen(rows, self.sharing.rows(embed, rows.x))
            shares = functional.pad(like(self.past.shares, shares), (0, self.task.remembered))[real.label]
        distances = self._to_means(ours, theirs, earlier, shares)
        if settings.anchor:
            nearest = self._to_nearest(theirs.heads[0], real.label, ours.heads[0], synthetic.label)
            distances += settings.anchor * (1 - shares) * nearest
        errors = self._head_errors(ours, theirs, earlier, shares)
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
        target, label, weight = (torch.cat([part] * copies) for part in synthetic.tensors[1:])
        return Batch(images, target, label, weight)

    def _earlier(self, past: Past, synthetic: Batch, rng: Generator) -> Batch:
        """What the set was: the past, and beside it the same fixed images of a memory's other classes."""
        fixed = synthetic.label >= self.task.classes
        each = int((~fixed).sum()) // self.task.classes
        return past.sample(max(2 * each, _RECALLED // self.task.classes), each, rng).joined(
            synthetic[fixed] if fixed.any() else None
        )

    def _queries(self, real: Batch, rng: Generator) -> Tensor:
        """Without new data, the heads would be compared on the past's few images alone. Mixtures give more places."""
        return mixed(real.x, real.x.roll(1, 0), rng) if self.past and self.past.is_alone else real.x

    def _head_errors(self, ours: _Seen, theirs: _Seen, earlier: _Seen | None, shares: Tensor) -> Tensor:
        """Each real example's error under the ridge heads that are fitted on the set. The past takes its `shares`."""
        settings, total = self.settings, torch.zeros_like(shares)
        for i, features in enumerate(theirs.heads):
            ridge = settings.ridge * math.sqrt(features.shape[1] / theirs.heads[0].shape[1])
            predicted = features @ ridge_weights(ours.heads[i], ours.rows.target, ridge)
            errors = self._errors(predicted, theirs.rows)
            if earlier:
                errors = errors.lerp(self._disagreement(predicted, features @ earlier.head(i, ridge)), shares)
            total = total + (settings.coarse_heads if i else 1) * errors
        return total

    def _to_means(self, ours: _Seen, theirs: _Seen, earlier: _Seen | None, shares: Tensor) -> Tensor:
        """Each real example's squared distance to the set's mean for its class, in units of the real variance.

        Its mean over a class differs by a constant from the distance between the two means. The past's mean draws
        the example towards it by its share.
        """
        settings, classes, labels, total = self.settings, self.task.outputs, theirs.rows.label, torch.zeros_like(shares)
        for i, real in enumerate([theirs.heads[0], *theirs.moments]):
            if weight := settings.moments / len(theirs.moments) if i else settings.class_means:
                aims = real.lerp(earlier.means(i, classes)[labels], shares[:, None]) if earlier else real
                gaps = (aims - ours.means(i, classes).index_select(0, labels)).square().sum(1)
                total += weight * gaps / self.sharing.variance(real)
        return total

    def _errors(self, predicted: Tensor, real: Batch) -> Tensor:
        if self.settings.platt:
            return lenient(platt_errors(predicted, real.label, self.log_scale), self.settings.leniency)
        return half_squared_errors(predicted, real.target)

    def _disagreement(self, predicted: Tensor, before: Tensor) -> Tensor:
        """The error that stands for real images that are gone. It is least when the head answers as the past's did."""
        if not self.settings.platt:
            return half_squared_errors(predicted, before)
        scale = self.log_scale.exp()
        return functional.cross_entropy(scale * predicted, (scale * before).detach().softmax(1), reduction="none")

    def _to_nearest(self, real: Tensor, labels: Tensor, ours: Tensor, our_labels: Tensor) -> Tensor:
        """Each real example's squared distance to its class's nearest image, among the first rows of `ours`."""
        distances = squared_distances(real, ours[: len(our_labels)]).where(labels[:, None] == our_labels, torch.inf)
        return distances.amin(1) / self.sharing.variance(real)
