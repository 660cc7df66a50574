"""Everything that decides a run, checked before any work is done."""

from dataclasses import asdict, dataclass
from typing import Any

from boildown.core.contracts import Form, Method, MethodSettings
from boildown.core.settings import Settings
from boildown.core.task import Task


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

    def record(self) -> dict[str, Any]:
        """What a set or a checkpoint remembers of its plan."""
        settings = asdict(self.settings) | asdict(self.form_settings)
        if self.method is None:
            settings = {"features": self.settings.features}
        elif self.seconds is not None:
            del settings["steps"]
        choices: dict[str, Any] = {"method": self.method_name, "form": self.form_name, "preset": self.preset}
        choices |= {
            "changed": sorted(set(self.changed) - {"steps"}),
            "starts": self.form.starts(self.form_settings, self.task),
        }
        return choices | {"ipc": self.task.ipc, "seed": self.task.seed, "time": self.seconds, "settings": settings}
