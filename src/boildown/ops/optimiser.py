"""The optimisers of sets and networks, with state that a checkpoint can hold."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from boildown.core.contracts import ParameterGroup

_SECOND_BETA = 0.999
_EPSILON = {"adam": 1e-8, "lamb": 1e-6, "adabelief": 1e-16}


class Optimiser(nn.Module):
    """SGD, Adam, AdamW, LAMB or AdaBelief.

    Its moments are buffers, so they follow `state_dict`. `torch.optim` has neither LAMB nor AdaBelief, and
    its classes' first use imports the compiler, which costs more than a short run's whole set-up.
    """

    def __init__(
        self,
        kind: str,
        groups: Sequence[ParameterGroup],
        momentum: float,
        l2_penalty: float = 0.0,
        shrinkage: float = 0.0,
    ) -> None:
        """`l2_penalty` joins the gradient. `shrinkage` joins the step, as AdamW's decay does."""
        super().__init__()
        self.kind, self.momentum, self.l2_penalty, self.shrinkage = kind, momentum, l2_penalty, shrinkage
        self.learned = [parameter for parameters, _ in groups for parameter in parameters]
        self.rates = [rate for parameters, rate in groups for _ in parameters]
        self.count = 0
        for i, parameter in enumerate(self.learned):
            self.register_buffer(f"mean{i}", torch.zeros_like(parameter))
            if kind != "sgd":
                self.register_buffer(f"square{i}", torch.zeros_like(parameter))

    def get_extra_state(self) -> int:
        return self.count

    def set_extra_state(self, state: int) -> None:
        self.count = state

    def reset(self) -> None:
        self.count = 0
        for moment in self.buffers():
            moment.zero_()

    def clear(self) -> None:
        for parameter in self.learned:
            parameter.grad = None

    def moments_of(self, parameter: Tensor) -> list[Tensor]:
        names = [
            f"{moment}{i}" for i, own in enumerate(self.learned) if own is parameter for moment in ("mean", "square")
        ]
        return [getattr(self, name) for name in names if hasattr(self, name)]

    def gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.learned if parameter.grad is not None]

    @torch.no_grad()
    def step(self, scale: float, usable: Tensor | None = None) -> None:
        """Update at `scale` times each group's rate, and clear the gradients.

        Where `usable` is false nothing moves. It is a tensor, so that the host need not wait to learn it.
        """
        self.count += 1
        if self.kind in ("adam", "adamw") and not self.l2_penalty:
            for rate in set(self.rates):
                self._fused_adamw(rate, scale, None if usable is None else (~usable).float())
            self.clear()
            return
        for i, (parameter, rate) in enumerate(zip(self.learned, self.rates, strict=True)):
            if parameter.grad is not None:
                gradient = parameter.grad if usable is None else parameter.grad.where(usable, 0)
                if self.l2_penalty:
                    gradient = gradient.add(parameter, alpha=self.l2_penalty)
                direction = self._direction(i, parameter, gradient)
                if self.shrinkage:
                    direction = direction.add(parameter, alpha=self.shrinkage)
                parameter.sub_(direction if usable is None else direction * usable, alpha=rate * scale)
        self.clear()

    def _fused_adamw(self, rate: float, scale: float, unusable: Tensor | None) -> None:
        """One kernel for all the parameters of one rate. For small networks a loop costs a tenth of a step."""
        gradients = {
            i: own.grad for i, own in enumerate(self.learned) if own.grad is not None and self.rates[i] == rate
        }
        if not gradients:
            return
        means, squares = ([getattr(self, f"{moment}{i}") for i in gradients] for moment in ("mean", "square"))
        counts = torch.full((len(means),), self.count - 1.0, device=means[0].device)  # It adds one to each.
        adamw(
            [self.learned[i] for i in gradients],
            list(gradients.values()),
            means,
            squares,
            [],
            list(counts.unbind()),
            found_inf=unusable,
            fused=True,
            amsgrad=False,
            beta1=self.momentum,
            beta2=_SECOND_BETA,
            lr=rate * scale,
            weight_decay=self.shrinkage,
            eps=_EPSILON["adam"],
            maximize=False,
        )

    def _direction(self, i: int, parameter: Tensor, gradient: Tensor) -> Tensor:
        mean: Tensor = getattr(self, f"mean{i}")
        if self.kind == "sgd":
            return mean.mul_(self.momentum).add_(gradient)
        mean.lerp_(gradient, 1 - self.momentum)
        spread = gradient - mean if self.kind == "adabelief" else gradient
        square: Tensor = getattr(self, f"square{i}").mul_(_SECOND_BETA)
        square.addcmul_(spread, spread, value=1 - _SECOND_BETA)
        if self.kind == "adabelief":
            square.add_(_EPSILON[self.kind])
        root = (square / (1 - _SECOND_BETA**self.count)).sqrt_().add_(_EPSILON[self.kind])
        direction = (mean / (1 - self.momentum**self.count)).div_(root)
        if self.kind == "lamb":
            size, length = parameter.norm(), direction.norm()
            direction *= torch.where((size > 0) & (length > 0), size / length, 1.0)
        return direction
