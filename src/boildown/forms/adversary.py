"""HaBa's adversary: a network that looks for what a base's hallucinations have in common."""

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from boildown.core.randomness import stream
from boildown.core.task import Task
from boildown.networks.catalogue import build_network
from boildown.ops.augment import augment
from boildown.ops.optimiser import Optimiser

_WEIGHT, _TEMPERATURE = 0.1, 0.07


def contrastive_loss(features: Tensor, labels: Tensor) -> Tensor:
    """The supervised contrastive loss: every other example of an anchor's class is a positive."""
    unit = functional.normalize(features)
    itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
    log_shares = (unit @ unit.T / _TEMPERATURE).masked_fill(itself, -1e4).log_softmax(1)
    positive = (labels[:, None] == labels) & ~itself
    return -((log_shares * positive).sum(1) / positive.sum(1)).mean()


class Adversary(nn.Module):
    """Its methods take two views of each base: all the first views, then all the second."""

    def __init__(self, task: Task, width: int) -> None:
        super().__init__()
        self.network = build_network(
            "convnet", width, task.shape, task.classes, task.hardware, stream(task.seed, "adversary")
        )
        self.optimiser = Optimiser("sgd", [(list(self.network.parameters()), 1e-3)], momentum=0.9)
        self.network.frozen()
        self.mirror = task.mirror

    def _look(self, views: Tensor, rng: Generator) -> tuple[Tensor, Tensor]:
        features = self.network.embed(augment(views, "dsa", self.mirror, rng))
        first, second = features.chunk(2)
        return features, functional.cosine_similarity(first, second).mean()

    def penalty(self, views: Tensor, rng: Generator) -> Tensor:
        """What the data pays for views that the adversary finds alike."""
        return _WEIGHT * (1 + self._look(views, rng)[1]) / 2

    def learn(self, views: Tensor, labels: Tensor, rng: Generator) -> None:
        self.network.requires_grad_(True)
        features, likeness = self._look(views, rng)
        labels = labels.repeat(2)
        agreement = (1 - likeness) / 2 + contrastive_loss(features, labels)
        (functional.cross_entropy(self.network.head(features), labels) + _WEIGHT * agreement).backward()
        self.optimiser.step(1.0)
        self.network.frozen()
