"""HaBa (Liu et al., 2022): each base, through each of a few shared hallucinators, is an example."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, final

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from boildown.core.contracts import MOST_DECODERS, Form, ParameterGroup, Space
from boildown.core.errors import InputError
from boildown.core.hardware import like
from boildown.core.randomness import stream
from boildown.core.settings import Settings, setting
from boildown.core.task import Batch, Shape, Task
from boildown.forms.adversary import Adversary
from boildown.ops.resampling import at_full_size, band_limited, bilinear

_MOST_SHOWN = 100  # Bases that the adversary sees in one step.


@dataclass(frozen=True, kw_only=True)
class HaBaSettings(Settings):
    hallucinators: int = setting(
        2, "Hallucinators; bases get the rest of the budget.", at_least=2, at_most=MOST_DECODERS
    )
    compact: bool = setting(True, "Half-size bases, and hallucinators that start near the identity.")
    hallucinator_lr: float = setting(0.1, "Their step size, as a share of image_lr.", at_least=0)
    adversary_width: int = setting(0, "Width of the adversary; 0 turns its losses off.", at_least=0)


def _shapes(settings: HaBaSettings, task: Task) -> tuple[Shape, dict[str, tuple[int, ...]]]:
    """The shape of a base, and of each part of one hallucinator."""
    channels, height, width = task.shape
    base = (channels, height // 2, width // 2) if settings.compact else task.shape
    inner, kernel = base if settings.compact else (channels, height - 2, width - 2), (channels, channels, 3, 3)
    parts = {"first": kernel, "first_bias": (channels,), "scale": inner, "shift": inner}
    return base, parts | {"second": kernel, "second_bias": (channels,)}


def _costs(settings: HaBaSettings, task: Task) -> tuple[int, int]:
    """Stored values for one base in every class, and for the decoder."""
    base, parts = _shapes(settings, task)
    return task.classes * math.prod(base), settings.hallucinators * sum(map(math.prod, parts.values())) + 4


def _first_values(name: str, shape: tuple[int, ...], compact: bool, rng: Generator) -> Tensor:
    if name in ("scale", "shift"):
        return torch.full(shape, float(name == "scale"))
    noise = (2 * torch.rand(shape, generator=rng) - 1) / math.sqrt(9 * shape[1])
    if not compact:
        return noise
    if name.endswith("bias"):
        return torch.zeros(shape)
    return 0.15 * noise + functional.pad(torch.eye(shape[1])[:, :, None, None], (1, 1, 1, 1))


@final
class HaBa(Form):
    settings_type = HaBaSettings
    axes: ClassVar = {"standard": "2", "limits": "2", "scale": "kchw", "shift": "kchw"}
    axes |= {"first": "kcc33", "second": "kcc33", "first_bias": "kc", "second_bias": "kc"}
    standard: Tensor

    def __init__(self, settings: HaBaSettings, task: Task, space: Space, start: Tensor) -> None:
        super().__init__(settings, task, space, start)
        self.settings, rng = settings, stream(task.seed, "hallucinators")
        self.limits: Tensor | None = None
        base, parts = _shapes(settings, task)
        self.register_buffer("standard", torch.stack([start.mean(), start.std().clamp(min=1e-3)]))
        self.whitened = nn.Parameter(at_full_size(space, band_limited(start, base[1:]), task.shape[1:]).contiguous())
        self.parts = nn.ParameterDict(
            {
                name: _first_values(name, (settings.hallucinators, *shape), settings.compact, rng)
                for name, shape in parts.items()
            }
        )
        self.adversary = Adversary(task, settings.adversary_width) if settings.adversary_width else None

    @classmethod
    def preset(cls, name: str, task: Task) -> HaBaSettings:
        if name == "paper":
            return HaBaSettings(hallucinators=5, compact=False, hallucinator_lr=1.0, adversary_width=128)
        # What whole bases leave of the budget buys more hallucinators.
        per_base, least = _costs(HaBaSettings(), task)
        count = min(4, 2 + (task.examples * task.values - least) % per_base // (least // 2))
        # Whitened images are rich in detail that half-size bases lack. Hallucinators that learn would fake it, with
        # one pattern for all classes.
        whitened = task.colour and task.protocol.whitening != "none"
        return HaBaSettings(hallucinators=count, hallucinator_lr=0.0 if whitened else HaBaSettings.hallucinator_lr)

    @classmethod
    def starts(cls, settings: HaBaSettings, task: Task) -> int:
        (per_base, decoder), per_ipc = _costs(settings, task), task.classes * task.values
        if task.ipc * per_ipc < per_base + decoder:
            raise InputError(
                f"ipc={task.ipc} allows {task.ipc * per_ipc:,} stored values, but {settings.hallucinators} "
                f"hallucinators and one base for each class need {per_base + decoder:,}. "
                f"The smallest budget that fits is ipc={math.ceil((per_base + decoder) / per_ipc)}."
            )
        return (task.ipc * per_ipc - decoder) // per_base

    def codes(self) -> dict[str, Tensor]:
        bases = at_full_size(self.unwhiten, self.whitened, self.task.shape[1:])
        codes = {"bases": bases, "standard": self.standard, **self.parts}
        return codes if self.limits is None else codes | {"limits": self.limits}

    @staticmethod
    def decode(codes: Mapping[str, Tensor], shape: Shape) -> Tensor:
        mean, std = codes["standard"]
        x, views = (codes["bases"] - mean) / std, []
        compact = codes["scale"].shape[1:] == x.shape[1:]
        x = functional.pad(x, (1, 1, 1, 1), "replicate") if compact else x
        names = ("first", "first_bias", "scale", "shift", "second", "second_bias")
        for first, first_bias, scale, shift, second, second_bias in zip(*(codes[name] for name in names), strict=True):
            styled = functional.conv2d(x, first, first_bias) * scale + shift
            if compact:
                styled = functional.pad(bilinear(styled, shape[1:]), (1, 1, 1, 1), "replicate")
            views.append((functional.conv2d if compact else functional.conv_transpose2d)(styled, second, second_bias))
        images = torch.stack(views, dim=1).flatten(0, 1) * std + mean
        return images.clamp(*codes["limits"]) if "limits" in codes else images

    @staticmethod
    def as_stored(codes: Mapping[str, Tensor], images: Tensor) -> Tensor:
        return bilinear(band_limited(images, codes["bases"].shape[2:]), images.shape[2:])

    def parameter_groups(self, lr: float) -> list[ParameterGroup]:
        return [([self.whitened], lr), (list(self.parts.values()), lr * self.settings.hallucinator_lr)]

    def reaches(self, codes: Mapping[str, Tensor], gains: Tensor) -> dict[str, Tensor]:
        """As if the hallucinators were the identity. A kernel's error mixes colours, which whitening magnifies."""
        reaches, shared = super().reaches(codes, gains), self.standard[1] * math.sqrt(len(self.whitened))
        whole = shared * gains.amax() * math.sqrt(codes["bases"][0, 0].numel())
        reaches |= {"bases": reaches["bases"] * math.sqrt(self.settings.hallucinators), "first": whole, "second": whole}
        return reaches | {"scale": shared * gains.square().mean().sqrt(), "shift": shared * reaches["shift"]}

    def examples_per_label(self) -> int:
        """A row for each base if the budget's own rows stretch to that; else one for each class."""
        per_class = len(self.whitened) // self.task.classes
        return self.settings.hallucinators * (1 if per_class <= self.task.ipc else per_class)

    def clamp(self, low: float, high: float) -> None:
        self.limits = like(torch.tensor([low, high]), self.standard)

    def _pairs(self, synthetic: Batch, rng: Generator) -> Batch:
        """Some bases through one hallucinator, then the same bases through another."""
        count = self.settings.hallucinators
        bases = torch.randperm(len(self.whitened), generator=rng)[:_MOST_SHOWN]
        return synthetic[(count * bases + torch.randperm(count, generator=rng)[:2, None]).flatten()]

    def penalty(self, synthetic: Batch, rng: Generator) -> Tensor | None:
        return self.adversary.penalty(self._pairs(synthetic, rng).x, rng) if self.adversary else None

    def advance(self, synthetic: Batch, rng: Generator) -> None:
        if self.adversary:
            pairs = self._pairs(synthetic, rng)
            self.adversary.learn(pairs.x, pairs.label[: len(pairs) // 2], rng)
