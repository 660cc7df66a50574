"""The one distillation step, for every method, form and sampler."""

import math
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import replace
from itertools import chain
from typing import Any

import torch
from torch import Generator, Tensor, nn

from boildown.core.contracts import Method, MethodSettings
from boildown.core.past import Past
from boildown.core.randomness import below, stream
from boildown.core.recipe import cosine
from boildown.core.replay import Replayer
from boildown.core.task import Batch, Group, centred_targets
from boildown.core.world import ALONE
from boildown.engine.memory import carried_on, replayed, some_of, with_replays
from boildown.engine.quantiser import Quantiser
from boildown.engine.schedule import Diverged, Stepper
from boildown.engine.window import Window
from boildown.forms.pixels import Pixels
from boildown.ops.optimiser import Optimiser
from boildown.training.real import RealBatches

RealFor = Callable[[int, Group], tuple[Batch, Tensor, float]]
_MOST_FAILURES = 20  # Steps in a row without a finite gradient.
_QUANTISED_FROM = 0.6  # Of the schedule. Values then have their final size, and there is time to make up for it.
_UNREAD_STEPS = 20  # Steps that the host may run ahead of a GPU.


class Distiller(Stepper):
    labels: Tensor

    def __init__(
        self,
        method: Method,
        codes: Quantiser,
        real: RealBatches,
        settings: MethodSettings,
        pixel_range: tuple[float, float],
        memory: Batch | None = None,
        past: Past | None = None,
    ) -> None:
        """`memory` holds fixed examples of earlier classes, which join the set wherever the method sees it."""
        super().__init__(codes.task.hardware.world)
        self.method, self.codes, self.real, self.settings, self.memory = method, codes, real, settings, memory
        self.pixel_range, self.task, self.failures, form = pixel_range, codes.task, 0, codes.form
        self._unread: list[Tensor] = []
        self._clamp()
        with torch.no_grad():
            examples = codes()
        self.per_class = len(examples) // self.task.classes
        labels = torch.arange(self.task.classes, device=examples.device).repeat_interleave(self.per_class)
        self.register_buffer("labels", labels, persistent=False)
        rows = method.first_targets(centred_targets(labels[:: form.examples_per_label()], self.task.outputs))
        self.past, self._replay_rates = past, method.recall(past) if past else torch.zeros(())
        if past and not self.task.protocol.hard_labels:
            rows = carried_on(rows, past.examples.target, past)
        self.targets = nn.Parameter(rows, requires_grad=settings.label_lr > 0)
        groups = form.parameter_groups(settings.image_lr) + method.parameter_groups()
        groups += [([self.targets], settings.label_lr)] if settings.label_lr else []
        self.optimiser = Optimiser(settings.optimiser, groups, settings.momentum, shrinkage=settings.decay)
        self._learning, self._settling = Replayer(self.optimiser.learned), Replayer()
        self._in_step = min(self.per_class, max(1, (settings.max_examples or len(labels)) // self.task.classes))
        self._window = None
        if self._in_step < self.per_class and isinstance(form, Pixels) and not codes.active:
            rowwise = [form.whitened, self.targets]
            tensors = [self.labels, *rowwise, *chain.from_iterable(map(self.optimiser.moments_of, rowwise))]
            self._window = Window(tensors, self.task.classes, self._in_step, self.task.seed)

    def get_extra_state(self) -> dict[str, Any]:
        return {"steps": self.steps, "failures": self.failures, "sampler": self.real.sampler.state_dict()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.steps, self.failures = state["steps"], state["failures"]
        self.real.sampler.load_state_dict(state["sampler"])

    def synthetic(self) -> Batch:
        """The examples as the protocol will keep them. Gradients pass through its rounding as if there were none."""
        x, protocol, form, space = self.codes(), self.task.protocol, self.codes.form, self.real.preparation.space
        if protocol.eight_bit:
            x = x + (space(protocol.as_kept(space.undo(x.detach()), self.pixel_range)) - x.detach())
        return Batch.of(x, self.labels, self.targets.repeat_interleave(form.examples_per_label(), dim=0))

    def step(self, progress: float) -> None:
        if progress >= _QUANTISED_FROM:
            self.codes.begin()
        if self._window:  # Adam's moments are as old as the passes, not the steps.
            self.optimiser.count = self.steps // self._window.steps_in_pass
        with self._window.opened(self.steps) if self._window else nullcontext():
            total, usable = self._gradients()
            self.optimiser.step(cosine(progress, self.settings.final_lr), usable)
            updated = Batch(*self._settling(self._key(), self._settle, [self.labels]))
            self.codes.form.advance(updated, rng := self._rng("form"))
            self.codes.advance(rng)
            self.method.advance(updated.joined(self.memory), self.steps, self._rng("method"))
        self.steps += 1
        self._unread.append(total.where(usable, torch.nan))
        if total.is_cpu or len(self._unread) == _UNREAD_STEPS:
            self.read_losses()

    def _key(self) -> Hashable | None:
        """What the work of a step depends on beside tensors, or None if a GPU cannot replay it."""
        bound = (
            self.world.size > 1 or self.memory or self.past or self.real.sampler.listens or len(self.method.groups) > 1
        )
        return None if bound or self.codes.active or self.codes.form.compact else self.method.replay_key()

    def _gradients(self) -> tuple[Tensor, ...]:
        """Leave the gradients on all that is learned. Return the loss, and whether they are finite."""
        rng = self._rng("loss", 0)
        if (key := self._key()) is None:
            return self._backward(lambda i, group: self._real(group, self._rng("real", i)), rng)
        real, index, share = self._real(self.method.groups[0], self._rng("real", 0))

        def work(x: Tensor, target: Tensor, label: Tensor, weight: Tensor, rng: Generator) -> tuple[Tensor, ...]:
            return self._backward(lambda *_: (Batch(x, target, label, weight), index, share), rng)

        return self._learning(key, work, real.tensors, [rng])

    def _backward(self, real_for: RealFor, first_loss: Generator) -> tuple[Tensor, Tensor]:
        everything = self.synthetic()
        decoded = self._affordable(everything, self._rng("examples"))
        # Cut the graph here: decode once, and free each group's graph as it ends.
        x, target = (part.detach().requires_grad_(part.requires_grad) for part in (decoded.x, decoded.target))
        total = self._differentiate(replace(decoded, x=x, target=target), real_for, first_loss)
        pairs = [(decoded.x, x.grad), (decoded.target, target.grad)]
        # A sum whose gradient is the one just found takes it back through the form.
        linear = sum((output * gradient).sum() for output, gradient in pairs if gradient is not None)
        penalty = self.codes.form.penalty(everything, self._rng("penalty"))
        torch.as_tensor(linear if penalty is None else linear + penalty).backward(inputs=self.optimiser.learned)
        # A gradient whose square overflows would freeze Adam, so it counts as not finite.
        squares = (part.square().sum() for part in [x.detach(), *self.optimiser.gradients()])
        return total, sum(squares, total).isfinite()

    @torch.no_grad()
    def _settle(self, _: Tensor) -> tuple[Tensor, ...]:
        self._clamp()
        return self.synthetic().detach().tensors

    def _differentiate(self, leaves: Batch, real_for: RealFor, first_loss: Generator) -> Tensor:
        """Leave the method's gradients, summed over groups and ranks, on `leaves` and its own parameters."""
        learned = [leaf for leaf in (leaves.x, leaves.target) if leaf.requires_grad]
        learned += [parameter for parameters, _ in self.method.parameter_groups() for parameter in parameters]
        per_class, total, observed = len(leaves) // self.task.classes, leaves.x.new_zeros(()), []
        recalled = self.memory and some_of(self.memory, len(leaves), self._rng("memory"))
        for i, group in enumerate(self.method.groups):
            if group.split == "whole" and i % self.world.size != self.world.rank:
                continue
            real, index, share = real_for(i, group)
            own = leaves[group.classes.start * per_class : group.classes.stop * per_class]
            loss = self.method.loss(own.joined(recalled), real, self._rng("loss", i) if i else first_loss)
            (share * loss.value).backward(inputs=learned)
            total += share * loss.value.detach()
            if self.real.sampler.listens and loss.scores is not None:
                observed.append((index, loss.scores[: len(index)].cpu()))
        for leaf in learned:
            leaf.grad = torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        self.world.add_up(total, *(leaf.grad for leaf in learned if leaf.grad is not None))
        if self.real.sampler.listens:
            for index, scores in chain.from_iterable(self.world.gather(observed)):
                self.real.sampler.observe(index, scores)
        return total

    def _real(self, group: Group, rng: Generator) -> tuple[Batch, Tensor, float]:
        """This rank's real examples for a group, their indices, and the share of the group's loss that is its own."""
        index, weight = self.real.choose(group, rng)
        world = self.world.for_rows(len(index)) if group.split == "rows" else ALONE
        rows, count = world.rows(len(index)), len(index)
        real = self.real.weighted(index[rows], weight[rows])
        if self.past and self._replay_rates.any():
            real = with_replays(real, self.past, self._replay_rates, self.task, stream(below(2**62, rng), world.rank))
        if self.memory:
            replay = replayed(self.memory, self.task, len(index), rng)
            real, count = real.joined(replay[world.rows(len(replay))]), count + len(replay)
        share = len(real) / count if world.size > 1 else 1 if group.split == "whole" else 1 / self.world.size
        return real, index[rows], share

    def read_losses(self) -> None:
        """Fetch the latest losses from the device, and stop if too many in a row were not finite."""
        unread, self._unread = self._unread, []
        for loss in torch.stack(unread).tolist() if unread else ():
            self.failures = self.failures + 1 if math.isnan(loss) else 0
            if not self.failures:
                self.loss = loss
                self.history.add(loss)
        if self.failures >= _MOST_FAILURES:
            raise self._diverged()

    def check_finite(self) -> None:
        """Refuse a set that has diverged, or one that never had a usable gradient."""
        self.read_losses()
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
        """Codes that are shared or quantised together cannot be looked at in a window, so all are decoded."""
        if self._window or self._in_step == self.per_class:
            return examples
        within = torch.rand(self.task.classes, self.per_class, generator=rng).topk(self._in_step).indices.sort().values
        return examples[(within + self.per_class * torch.arange(self.task.classes)[:, None]).flatten()]

    def _clamp(self) -> None:
        self.codes.keep_to_colours()
        if self.settings.clamp:
            self.codes.clamp(*self.pixel_range)

    def _diverged(self) -> Diverged:
        rates = {name: rate for name, rate in self.settings.values().items() if name.endswith("_lr")}
        others = ", ".join(name for name, rate in rates.items() if rate and name not in ("image_lr", "final_lr"))
        return Diverged(
            f"The run diverged by step {self.steps}, and nothing was saved. Lower the step size, as in "
            f"--set image_lr={self.settings.image_lr / 10:g}"
            + (f", or whichever of {others} you raised." if others else ".")
        )
