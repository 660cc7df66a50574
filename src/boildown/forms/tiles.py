"""Multi-formation (Kim et al., 2022): a grid of smaller images in the space of each stored one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import final

import torch
from torch import Tensor, nn

from boildown.core.contracts import Form, ParameterGroup, Space
from boildown.core.errors import InputError
from boildown.core.settings import Settings, setting
from boildown.core.task import Shape, Task
from boildown.ops.resampling import at_full_size, band_limited, bilinear


@dataclass(frozen=True, kw_only=True)
class TileSettings(Settings):
    factor: int = setting(2, "Tiles along each side of a stored image.", at_least=2)


@final
class Tiles(Form):
    """The tiles of one stored image share its row of labels, so labels cost nothing extra."""

    settings_type = TileSettings
    pixel_code = "tiles"

    def __init__(self, settings: TileSettings, task: Task, space: Space, start: Tensor) -> None:
        super().__init__(settings, task, space, start)
        self.factor = settings.factor
        small = band_limited(start, tuple(side // self.factor for side in task.shape[1:]))
        self.whitened = nn.Parameter(at_full_size(space, small, task.shape[1:]).contiguous())

    @classmethod
    def starts(cls, settings: TileSettings, task: Task) -> int:
        if (most := min(task.shape[1:]) // 2) < settings.factor:
            raise InputError(f"factor={settings.factor} would leave tiles under 2 px wide. Use at most {most}.")
        return task.ipc * settings.factor**2

    def codes(self) -> dict[str, Tensor]:
        return {"tiles": at_full_size(self.unwhiten, self.whitened, self.task.shape[1:])}

    @staticmethod
    def decode(codes: Mapping[str, Tensor], shape: Shape) -> Tensor:
        return bilinear(codes["tiles"], shape[1:])

    @staticmethod
    def as_stored(codes: Mapping[str, Tensor], images: Tensor) -> Tensor:
        return bilinear(band_limited(images, codes["tiles"].shape[2:]), images.shape[2:])

    def parameter_groups(self, lr: float) -> list[ParameterGroup]:
        return [([self.whitened], lr)]

    def examples_per_label(self) -> int:
        return self.factor**2

    @torch.no_grad()
    def clamp(self, low: float, high: float) -> None:
        self.whitened.copy_(at_full_size(self.whiten, self.codes()["tiles"].clamp(low, high), self.task.shape[1:]))
