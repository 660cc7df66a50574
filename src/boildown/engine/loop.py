"""The one distillation step, for every method, form and sampler."""

from dataclasses import replace
from typing import Any

import torch
from torch import Generator, Tensor, nn

from boildown.core.contracts import Form, Method, MethodSettings
from boildown.core.errors import InputError
from boildown.core.randomness import stream
from boildown.core.recipe import cosine
from boildown.core.task import Batch, centred_targets
from boildown.engine.history import History
from boildown.ops.optimiser import Optimiser
from boildown.training.stream import RealStream

_MOST_FAILURES = 20  # Steps in a row without a finite gradient.


class Diverged(InputError):
    """The gradient or the set is no longer finite."""


class Distiller(nn.Module):
    """All the state of a run. Random numbers derive from the step, so `state_dict` is enough to resume."""

    labels: Tensor

    def __init__(
        self, method: Method, form: Form, real: RealStream, settings: MethodSettings, pixel_range: tuple[float, float]
    ) -> None:
        super().__init__()
        self.method, self.form, self.real, self.settings = method, form, real, settings
        self.pixel_range, self.task = pixel_range, method.task
        self.steps = self.failures = 0
        self.history = History()
        self._clamp()
        with torch.no_grad():
            examples = form()
        self.per_class = len(examples) // self.task.classes
        labels = torch.arange(self.task.classes, device=examples.device).repeat_interleave(self.per_class)
        self.register_buffer("labels", labels, persistent=False)
        rows = method.first_targets(centred_targets(labels[:: form.examples_per_label()], self.task.classes))
        self.targets = nn.Parameter(rows, requires_grad=settings.label_lr > 0)
        groups = form.parameter_groups(settings.image_lr) + method.parameter_groups()
        groups += [([self.targets], settings.label_lr)] if settings.label_lr else []
        self.optimiser = Optimiser(settings.optimiser, groups, settings.momentum)

    def get_extra_state(self) -> dict[str, Any]:
        return {"steps": self.steps, "failures": self.failures, "sampler": self.real.sampler.state_dict()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.steps, self.failures = state["steps"], state["failures"]
        self.real.sampler.load_state_dict(state["sampler"])

    def synthetic(self) -> Batch:
        return Batch.of(self.form(), self.labels, self.targets.repeat_interleave(self.form.examples_per_label(), dim=0))

    def step(self, progress: float) -> float:
        """Take one step at `progress`, from 0 to 1, through the schedule. Return the loss."""
        everything = self.synthetic()
        decoded = self._affordable(everything, self._rng("examples"))
        per_class = len(decoded) // self.task.classes
        # Cut the graph here: decode once, and free each group's graph as it ends.
        x, target = (part.detach().requires_grad_(part.requires_grad) for part in (decoded.x, decoded.target))
        leaves = replace(decoded, x=x, target=target)
        learned = [leaf for leaf in (x, target) if leaf.requires_grad]
        learned += [parameter for parameters, _ in self.method.parameter_groups() for parameter in parameters]
        total, observed = x.new_zeros(()), []
        for i, group in enumerate(self.method.groups):
            real, index = self.real.draw(group, self._rng("real", i))
            own = leaves[group.classes.start * per_class : group.classes.stop * per_class]
            loss = self.method.loss(own, real, self._rng("loss", i))
            loss.value.backward(inputs=learned)
            total += loss.value.detach()
            observed += [] if loss.scores is None else [(index, loss.scores)]
        pairs = [(decoded.x, x.grad), (decoded.target, target.grad)]
        carrier = sum((output * gradient).sum() for output, gradient in pairs if gradient is not None)
        penalty = self.form.penalty(everything, self._rng("penalty"))
        torch.as_tensor(carrier if penalty is None else carrier + penalty).backward(inputs=self.optimiser.learned)
        self._update(total + x.detach().square().sum(), progress)
        for index, scores in observed:
            self.real.sampler.observe(index, scores)
        with torch.no_grad():
            updated = self.synthetic().detach()
        self.form.advance(updated, self._rng("form"))
        self.method.advance(updated, self.steps, self._rng("method"))
        self.steps += 1
        if not self.failures:
            self.history.add(total.item())
        return total.item()

    def check_finite(self) -> None:
        """Refuse a set that has diverged, or one that never had a usable gradient."""
        with torch.no_grad():
            examples = self.synthetic()
        if (
            0 < self.steps == self.failures
            or not (examples.x.square().sum() + examples.target.square().sum()).isfinite()
        ):
            raise self._diverged()

    def _rng(self, *purpose: str | int) -> Generator:
        return stream(self.task.seed, self.steps, *purpose)

    def _affordable(self, examples: Batch, rng: Generator) -> Batch:
        kept = max(1, self.settings.max_examples // self.task.classes)
        if not self.settings.max_examples or kept >= self.per_class:
            return examples
        within = torch.rand(self.task.classes, self.per_class, generator=rng).topk(kept).indices.sort().values
        return examples[(within + self.per_class * torch.arange(self.task.classes)[:, None]).flatten()]

    def _update(self, witness: Tensor, progress: float) -> None:
        """Step only if `witness` and the gradients are finite. A gradient whose square overflows would freeze Adam."""
        if sum((gradient.square().sum() for gradient in self.optimiser.gradients()), witness).isfinite():
            self.optimiser.step(cosine(progress, self.settings.final_lr))
            self._clamp()
            self.failures = 0
            return
        self.optimiser.clear()
        self.failures += 1
        if self.failures >= _MOST_FAILURES:
            raise self._diverged()

    def _clamp(self) -> None:
        if self.settings.clamp:
            self.form.clamp(*self.pixel_range)

    def _diverged(self) -> Diverged:
        rates = {name: getattr(self.settings, name) for name in dir(self.settings) if name.endswith("_lr")}
        others = ", ".join(name for name, rate in rates.items() if rate and name not in ("image_lr", "final_lr"))
        return Diverged(
            f"The run diverged by step {self.steps + 1}, and nothing was saved. Lower the step size, as in "
            f"--set image_lr={self.settings.image_lr / 10:g}"
            + (f", or whichever of {others} you raised." if others else ".")
        )
