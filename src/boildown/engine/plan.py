"""Everything that decides a run, checked before any work is done."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from boildown.core.contracts import Form, Method, MethodSettings, Space
from boildown.core.settings import Settings
from boildown.core.task import Task
from boildown.engine.budget import Budget
from boildown.forms.rounded import Rounded
from boildown.ops.codec import spectral_space
from boildown.sets.distilled import DistilledSet
from boildown.sets.record import RunRecord


@dataclass(frozen=True)
class Plan:
    task: Task
    method_name: str
    method: type[Method] | None  # None for a selector.
    settings: MethodSettings
    form_name: str
    form: type[Form]
    form_settings: Settings
    preset: str
    seconds: float | None  # When set, it takes the place of `settings.steps`.
    changed: tuple[str, ...] = ()  # Settings that the user gave.
    memory: DistilledSet | None = None  # Earlier classes, if they are held fixed in the kernel.
    budget: Budget | None = None  # In bytes. `task.ipc` then follows from it.

    def start_form(self, space: Space, start: Tensor, onto_colours: Callable[[Tensor], Tensor] | None = None) -> Form:
        """Under a budget in bytes, codes are so coarse that they must be rounded from the first step."""
        device = self.task.hardware.device
        if not (self.budget or self.form.compact):
            return self.form(self.form_settings, self.task, space, start.to(device)).to(device)
        spectral = spectral_space(space, onto_colours(start) if onto_colours else start, device)
        inner = self.form(self.form_settings, self.task, spectral, start.to(device)).to(device)
        if not self.budget:
            return Rounded.to_bits(inner, space, spectral, self.settings.bits)
        form = Rounded(inner, space, spectral, self.budget.for_codes, onto_colours)
        form.settle()
        return form

    def record(self, steps: int = 0) -> RunRecord:
        """What a set or a checkpoint remembers of its plan."""
        task, settings = self.task, self.settings.values() | self.form_settings.values()
        if self.method is None:
            settings = {key: settings[key] for key in settings if key == "features" or key in self.changed}
        if self.method is None or self.seconds is not None:
            settings.pop("steps", None)
        return RunRecord(
            method=self.method_name,
            form=self.form_name,
            preset=self.preset,
            protocol=task.protocol.name,
            ipc=task.ipc,
            seed=task.seed,
            growing=task.growing,
            time=self.seconds,
            starts=task.start_images // task.classes,
            settings=settings,
            changed=sorted(set(self.changed) - {"steps"}),
            steps=steps,
            bytes=self.budget.total if self.budget else None,
        )
