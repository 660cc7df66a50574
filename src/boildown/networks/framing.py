"""How a pretrained model wants its pictures, found by watching its own preprocessing.

Every family spells resizing, cropping and colour differently, and none of it passes gradients. A few test cards show
what it all comes to, whatever the spelling.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

_CARD_SIDE, _WAVE = 512, 0.05


class Preprocessing(NamedTuple):
    apply: Callable[[Image.Image], np.ndarray]  # To [3, H, W].
    bicubic: bool


class Frame(NamedTuple):
    """Scale a picture to `scaled`, and cut `size` out of it at `corner`. Each is a height and a width."""

    scaled: tuple[int, ...]
    corner: tuple[int, ...]
    size: tuple[int, ...]

    def halved(self) -> Frame:
        return Frame(*(tuple(value // 2 for value in pair) for pair in self))

    def cut(self, images: Tensor, bicubic: bool) -> Tensor:
        if images.shape[2:] != self.scaled:
            mode = "bicubic" if bicubic else "bilinear"
            images = functional.interpolate(images, self.scaled, mode=mode, antialias=True).clamp(0, 1)
        (top, left), (height, width) = self.corner, self.size
        return images[..., top : top + height, left : left + width]


def colour_map(preprocessing: Preprocessing) -> tuple[Tensor, Tensor]:
    """The [3, 3] matrix and [3] offset that take red, green and blue in [0, 1] to the model's channels."""
    cards = (preprocessing.apply(Image.new("RGB", (64, 64), name)) for name in ("black", "red", "lime", "blue"))
    black, *primaries = (torch.tensor(card[:, card.shape[1] // 2, card.shape[2] // 2]).float() for card in cards)
    return torch.stack(primaries, dim=1) - black[:, None], black


def recoloured(images: Tensor, matrix: Tensor, offset: Tensor) -> Tensor:
    """Apply a `colour_map` to grey or colour images."""
    return torch.einsum("ij,njhw->nihw", matrix, images.expand(-1, 3, -1, -1)) + offset[:, None, None]


def frame_for(preprocessing: Preprocessing, height: int, width: int) -> Frame:
    """In the card, red rises from top to bottom and green from left to right.

    All three channels also carry a faint wave. It is taken out again, and makes their rounding to 8 bits average out.
    """
    sides = [round(side * _CARD_SIDE / min(height, width)) for side in (height, width)]
    ramps = np.meshgrid(*((np.arange(side) + 0.5) / side for side in sides), indexing="ij")
    wave = _WAVE * (1 + np.sin(17 * ramps[0] + 23 * ramps[1])) / 2
    card = (255 * ((1 - _WAVE) * np.stack([*ramps, 0 * wave], axis=2) + wave[..., None])).round().astype(np.uint8)
    matrix, offset = colour_map(preprocessing)
    seen = torch.tensor(preprocessing.apply(Image.fromarray(card))).float()
    red, green, blue = torch.einsum("ij,jhw->ihw", matrix.inverse(), seen - offset[:, None, None]).numpy()
    down, across, axes = (red - blue) / (1 - _WAVE), (green - blue) / (1 - _WAVE), []
    for ramp in (down.mean(1), across.mean(0)):
        inner = np.arange(len(ramp))[len(ramp) // 8 : len(ramp) - len(ramp) // 8]  # Resampling bends the ends.
        slope, start = np.polyfit(inner + 0.5, ramp[inner], 1)
        scaled = max(len(ramp), round(1 / slope))
        axes.append((scaled, min(max(round(start * scaled), 0), scaled - len(ramp)), len(ramp)))
    return Frame(*zip(*axes, strict=True))
