"""Choose the photos that each picture stands for. The method works on their features, so its steps are cheap."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import final

import torch
from torch import Generator, Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from boildown.core.contracts import Form, ParameterGroup
from boildown.core.files import digest
from boildown.core.protocol import probe
from boildown.core.randomness import stream
from boildown.core.settings import Settings
from boildown.core.task import Shape, Task
from boildown.core.world import ALONE
from boildown.data.dataset import Split
from boildown.engine.loop import Distiller
from boildown.engine.plan import Plan
from boildown.ops.clustering import kmeans, squared_distances
from boildown.ops.likeness import CROWD
from boildown.ops.whitening import Whitening
from boildown.samplers import SAMPLERS
from boildown.training.preparation import Lookup, Preparation
from boildown.training.real import RealBatches

# A longer fit favours unusual photos, and the pictures then serve other models worse.
_STEPS, _RATE = 30, 0.04
_WHOLE_CLASS = 0.2  # The share of a first blend that is spread over its class, beyond its cluster.


def choose_blends(plan: Plan, photos: Split, features: Sequence[Tensor]) -> list[Tensor]:
    """For each class, [ipc, its photos] weights that add up to 1. `features` has each model's, for all `photos`.

    Each model gets a run of its own. Together, the strongest would hide the others' mistakes.
    """
    joint, ipc = torch.cat(list(features), 1), plan.task.ipc
    first = [_clusters(joint[rows], ipc, stream(plan.task.seed, "init", c)) for c, rows in enumerate(photos.members)]
    if plan.task.growing:  # What tells these classes apart says little against later ones.
        return [_in_a_crowd(weights) for weights in first]
    prior = pad_sequence([weights.T for weights in first], batch_first=True).mT
    networks = plan.task.protocol.recipe.networks
    runs = [_learned(plan, name, photos, own, prior) for name, own in zip(networks, features, strict=True)]
    learned = torch.stack(runs).mean(0)
    return [_in_a_crowd(learned[c, :, : len(rows)]) for c, rows in enumerate(photos.members)]


def _clusters(features: Tensor, count: int, rng: Generator) -> Tensor:
    """A cluster that is smaller than a crowd takes in its neighbours."""
    features = features - features.mean(0)
    centres, cluster = kmeans(features, min(count, len(features)), rng)
    nearest = squared_distances(centres, features).topk(min(CROWD, len(features)), largest=False).indices
    members = (cluster == torch.arange(len(centres))[:, None]).float().scatter_(1, nearest, 1)
    weights = (1 - _WHOLE_CLASS) * members / members.sum(1, keepdim=True) + _WHOLE_CLASS / len(features)
    return weights[torch.arange(count) % len(weights)]


def _in_a_crowd(weights: Tensor) -> Tensor:
    """Move each row towards equal weights, until no photo has more than its share of a crowd."""
    even, largest = 1 / weights.shape[1], weights.amax(1, keepdim=True)
    excess = (largest - 1 / CROWD) / (largest - even).clamp(min=1e-12)
    return weights.lerp(torch.tensor(even), excess.clamp(0, 1))


def _learned(plan: Plan, network: str, photos: Split, features: Tensor, prior: Tensor) -> Tensor:
    assert plan.method
    hardware, shape = replace(plan.task.hardware, world=ALONE), (features.shape[1], 1, 1)
    task = replace(plan.task, shape=shape, protocol=probe(network), hardware=hardware)
    task = replace(task, counts=tuple(map(len, photos.members)))
    settings = replace(plan.settings, network=network, optimiser="adam", image_lr=_RATE, momentum=0.9, decay=0.0)
    settings = replace(settings, clamp=False, max_examples=type(settings)().max_examples)
    given = _Given((features - features.mean(0)).to(hardware.device))
    real = RealBatches(photos, given, task.outputs, SAMPLERS[settings.sampler](len(photos)))
    form = _Blends(task, given, photos.members, prior.to(hardware.device))
    distiller = Distiller(plan.method(settings, task).to(hardware.device), form, real, settings, photos.pixel_range)
    distiller.method.prepare(real, None)
    for step in range(_STEPS):
        distiller.step(step / _STEPS)
    distiller.check_finite()
    return form.codes()["weights"].detach().cpu()


@final
class _Given(Preparation):
    """Features that are already known, shaped as images of one pixel, so that every method takes them."""

    def __init__(self, features: Tensor) -> None:
        nothing = Whitening({"mean": features.new_zeros(()), "std": features.new_ones(())})
        super().__init__(nothing, digest(features[:4].tolist()))
        self.features = features

    def inputs_of(self, split: Split) -> Lookup:
        return lambda index: self.features[index.to(self.device), :, None, None]


@final
class _Blends(Form):
    """Weighted means of each class's features. A weight can fall to nothing, but can at most double."""

    compact = False

    def __init__(self, task: Task, given: _Given, members: Sequence[Tensor], prior: Tensor) -> None:
        super().__init__(Settings(), task, given.space, prior)
        self.features = pad_sequence([given.features[rows] for rows in members], batch_first=True)
        self.prior, self.changes = prior, nn.Parameter(torch.zeros_like(prior))

    @classmethod
    def starts(cls, settings: Settings, task: Task) -> int:
        return task.ipc

    def codes(self) -> dict[str, Tensor]:
        weights = self.prior * self.changes.sigmoid()
        return {"weights": weights / weights.sum(2, keepdim=True), "features": self.features}

    @staticmethod
    def decode(codes: Mapping[str, Tensor], shape: Shape) -> Tensor:
        return (codes["weights"] @ codes["features"]).view(-1, *shape)

    def parameter_groups(self, lr: float) -> list[ParameterGroup]:
        return [([self.changes], lr)]
