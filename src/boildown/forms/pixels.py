"""Plain images, one stored value for each pixel."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor, nn

from boildown.core.contracts import Form, ParameterGroup, Space
from boildown.core.errors import InputError
from boildown.core.settings import Settings, setting
from boildown.core.task import Shape, Task

_MOST_MIXED_VALUES = 16_384


@dataclass(frozen=True, kw_only=True)
class PixelSettings(Settings):
    mixing_lr: float = setting(0.0, "Step size of a matrix shared by all images, as in RFAD; 0 for none.", at_least=0)


@final
class Pixels(Form):
    """Learns the images in whitened space, where every frequency moves at a fair pace."""

    settings_type = PixelSettings
    compact = False
    pixel_code = "images"

    def __init__(self, settings: PixelSettings, task: Task, space: Space, start: Tensor) -> None:
        super().__init__(settings, task, space, start)
        self.settings, self.whitened = settings, nn.Parameter(space(start).contiguous())
        self.mixing = nn.Parameter(torch.eye(task.values).to(start)) if settings.mixing_lr else None

    @classmethod
    def starts(cls, settings: PixelSettings, task: Task) -> int:
        if settings.mixing_lr and task.values > _MOST_MIXED_VALUES:
            raise InputError(f"mixing_lr needs images of at most {_MOST_MIXED_VALUES:,} values. Set it to 0.")
        return task.ipc

    def forward(self) -> Tensor:
        return self.whitened if self.mixing is None else (self.whitened.flatten(1) @ self.mixing).view_as(self.whitened)

    def codes(self) -> dict[str, Tensor]:
        return {"images": self.unwhiten(self())}

    @staticmethod
    def decode(codes: Mapping[str, Tensor], shape: Shape) -> Tensor:
        return codes["images"]

    def parameter_groups(self, lr: float) -> list[ParameterGroup]:
        return [([self.whitened], lr)] + ([] if self.mixing is None else [([self.mixing], self.settings.mixing_lr)])

    @torch.no_grad()
    def clamp(self, low: float, high: float) -> None:
        self.whitened.add_(self.whiten(self.codes()["images"].clamp(low, high)) - self())

    @torch.no_grad()
    def assign(self, images: Tensor) -> bool:
        self.mixing = None
        self.whitened.copy_(self.whiten(images))
        return True
