"""Everything that decides a run, checked before any work is done."""

from dataclasses import asdict, dataclass
from typing import Any

from boildown.core.contracts import Form, Method, MethodSettings
from boildown.core.settings import Settings
from boildown.core.task import Task
from boildown.networks.pretrained import is_backbone
from boildown.sets.distilled import DistilledSet
from boildown.training.backbone import Backbone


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

    def backbone(self, pixel_range: tuple[float, float]) -> Backbone | None:
        name, task = self.settings.network, self.task
        return Backbone(name, task.factories, pixel_range, task.hardware) if is_backbone(name) else None

    def record(self) -> dict[str, Any]:
        """What a set or a checkpoint remembers of its plan."""
        settings = asdict(self.settings) | asdict(self.form_settings)
        if self.method is None:
            settings = {
                key: settings[key] for key in ("features", "network") if key != "network" or key in self.changed
            }
        elif self.seconds is not None:
            del settings["steps"]
        choices: dict[str, Any] = {"method": self.method_name, "form": self.form_name, "preset": self.preset}
        choices["growing"] = self.task.growing
        choices |= {
            "changed": sorted(set(self.changed) - {"steps"}),
            "starts": self.form.starts(self.form_settings, self.task),
        }
        return choices | {"ipc": self.task.ipc, "seed": self.task.seed, "time": self.seconds, "settings": settings}
