"""The run that made a set, as its file remembers it."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any

from boildown.core.protocol import PROTOCOLS
from boildown.inits import REAL_STARTS


@dataclass(frozen=True)
class RunRecord:
    method: str
    form: str
    preset: str
    protocol: str
    ipc: int
    seed: int
    growing: bool
    time: float | None
    starts: int  # Starting images for each class.
    settings: dict[str, Any]
    changed: list[str]  # The settings that the user gave.
    steps: int = 0  # Those taken.
    bytes: int | None = None  # If set, it was the budget, and `ipc` followed from it.
    flip: bool | None = None  # As the user gave it.
    soft_labels: bool = False

    @staticmethod
    def of(made_with: Mapping[str, Any]) -> RunRecord | None:
        """None for a set that was merged or imported."""
        given = {spec.name: made_with[spec.name] for spec in fields(RunRecord) if spec.name in made_with}
        needed = {spec.name for spec in fields(RunRecord) if spec.default is MISSING}
        return RunRecord(**given) if needed <= given.keys() else None

    @property
    def init(self) -> str:
        """Where the images came from. A selector is its own init."""
        return self.settings.get("init", self.method)

    @property
    def needs_own_code(self) -> bool:
        """Whether repeating it would take a method, network or folder that only its maker has."""
        network = str(self.settings.get("network", ""))
        return ":" in self.method or "own:" in network or ":" in network.replace("hf:", "")

    def options(self) -> dict[str, Any]:
        """The options of `distill` that repeat the run, apart from its length and settings."""
        budget = "bytes" if self.bytes else "ipc"
        options = {name: getattr(self, name) for name in (budget, "method", "form", "preset", "seed")}
        if self.protocol == "pretrained" and self.method not in REAL_STARTS:  # Its pictures are always painted.
            options["method"] = "paint"
        if self.flip is not None:
            options["flip"] = self.flip
        if self.soft_labels:
            options["soft_labels"] = True
        return options | ({"protocol": self.protocol} if self.protocol in PROTOCOLS else {})  # Else `network` says.
