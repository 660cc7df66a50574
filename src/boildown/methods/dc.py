"""DC (Zhao, Mopuri and Bilen, 2021) and DSA (Zhao and Bilen, 2021): per-class gradient matching."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, final

import torch
from torch import Generator, Tensor
from torch.nn import functional

from boildown.core.contracts import Method, MethodSettings
from boildown.core.recipe import AUGMENTATIONS, dc_recipe
from boildown.core.settings import setting
from boildown.core.task import Batch, Group, Loss, Task
from boildown.methods.cost import affordable_steps
from boildown.networks.own import require_second_derivatives
from boildown.ops.augment import View, draw_view
from boildown.training.pool import ModelPool

_INNER_EPOCHS = {1: 1, 10: 50, 20: 25, 30: 20, 40: 15, 50: 10}  # By ipc; any other takes the nearest.


@dataclass(frozen=True, kw_only=True)
class GradientSettings(MethodSettings):
    real_batch: int = setting(32, "Real images of each class in each step.", at_least=1)
    augment: str = setting("none", "Augmentation shared by a class's real and synthetic batch.", choices=AUGMENTATIONS)
    outer: int = setting(1, "Steps that one network serves.", at_least=1)
    inner: int = setting(10, "Epochs that it trains on the set between them.", at_least=1)

    def unused(self) -> dict[str, str]:
        return {} if self.outer > 1 else {"inner": "a network serves only one step"}


def gradient_distance(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> Tensor:
    """Sum one minus the cosine over every output unit of every layer."""
    pairs = ((a.flatten(1), b.flatten(1)) for a, b in zip(ours, theirs, strict=True))
    return torch.stack([(1 - (a * b).sum(1) / (a.norm(dim=1) * b.norm(dim=1) + 1e-6)).sum() for a, b in pairs]).sum()


class GradientMatching(Method):
    """DC and DSA differ only in their settings."""

    settings_type, authors_protocol = GradientSettings, "dc"
    gives_scores = True
    siamese: ClassVar[str]

    def __init__(self, settings: GradientSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.settings = settings
        self.groups = [Group(range(c, c + 1), settings.real_batch, "per-class") for c in range(task.classes)]
        inner = replace(
            dc_recipe(),
            network=settings.network,
            width=settings.width,
            momentum=0.0,
            weight_decay=0.0,
            epochs=settings.inner,
            augment=settings.augment,
            flip=task.mirror,
        )
        self.pool = ModelPool(inner, task, size=1, lifetime=settings.outer - 1)
        require_second_derivatives(self.pool.current, task.shape)

    @classmethod
    def fast(cls, task: Task) -> GradientSettings:
        steps = affordable_steps(task, 250)
        return GradientSettings(steps=steps, network="convnet", augment=cls.siamese, outer=min(task.ipc, 10))

    @classmethod
    def paper(cls, task: Task) -> GradientSettings:
        outer = min(task.ipc, 50)
        return GradientSettings(
            steps=1000 * outer,
            network="convnet",
            width=128,
            optimiser="sgd",
            image_lr=0.1,
            momentum=0.5,
            final_lr=1.0,
            clamp=False,
            init="noise" if cls.siamese == "none" else "random",
            max_examples=0,
            real_batch=256,
            augment=cls.siamese,
            outer=outer,
            inner=_INNER_EPOCHS[min(_INNER_EPOCHS, key=lambda ipc: abs(ipc - task.ipc))],
        )

    def _gradient(self, batch: Batch, view: View, weights: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """The gradient of the batch's mean cross-entropy, and each example's own."""
        network, size = self.pool.current, self.pool.current.chunk(batch.x)
        total, errors = [torch.zeros_like(weight) for weight in weights], []
        for start in range(0, len(batch), size):
            part = batch[start : start + size]
            errors.append(functional.cross_entropy(network(view(part.x)), part.label, reduction="none"))
            gradients = torch.autograd.grad(
                errors[-1] @ part.weight / len(batch),
                weights,
                create_graph=batch.x.requires_grad,
                materialize_grads=True,
            )
            total = [so_far + gradient for so_far, gradient in zip(total, gradients, strict=True)]
        return total, torch.cat(errors).detach()

    def loss(self, synthetic: Batch, real: Batch, rng: Generator) -> Loss:
        view = draw_view(self.settings.augment, self.task.mirror, 1, rng)
        # Biases and norm terms do not count in the distance, so their gradients are never computed.
        weights: list[Tensor] = [w.requires_grad_() for w in self.pool.current.parameters() if w.ndim > 1]
        theirs, scores = self._gradient(real, view, weights)
        with self.pool.current.twice_differentiable():
            ours, _ = self._gradient(synthetic, view, weights)
        return Loss(gradient_distance(ours, theirs), scores)

    def advance(self, synthetic: Batch, step: int, rng: Generator) -> None:
        self.pool.age(synthetic, rng)


@final
class DC(GradientMatching):
    siamese = "none"


@final
class DSA(GradientMatching):
    siamese = "dsa"
