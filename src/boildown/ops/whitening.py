"""Channel standardisation and whitening: the invertible map from pixels to what networks see."""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Self

import torch
from torch import Tensor, nn

from boildown.ops.products import row_products

RIDGE = 0.1
# A full ZCA matrix needs time cubic in the values per image, so larger images get spectral whitening.
ZCA_MAX_VALUES = 4096


class Whitening(nn.Module):
    """Standardise each channel, then optionally whiten.

    Spectral whitening rotates the colours and scales each cosine frequency by its own gain. That equals ZCA
    when image statistics do not depend on position, at the size of one image where ZCA needs a matrix.
    """

    mean: Tensor
    std: Tensor
    colours: Tensor | None
    gains: Tensor | None
    centre: Tensor | None
    basis: Tensor | None
    scales: Tensor | None
    matrix: Tensor | None

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name in ("mean", "std", "colours", "gains", "centre", "basis", "scales"):
            self.register_buffer(name, tensors.get(name))
        self.register_buffer("matrix", None, persistent=False)  # Built on first use: many runs never need it.

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def kind(self) -> str:
        return "zca" if self.basis is not None else "none" if self.gains is None else "spectral"

    def forward(self, images: Tensor) -> Tensor:
        x = (images - self.mean) / self.std
        if self.colours is not None and self.gains is not None:
            return filtered(x, self.colours, self.gains)
        if self.basis is not None and self.scales is not None and self.centre is not None:
            if self.matrix is None:
                with torch.inference_mode(False):  # It outlives this call, and later ones may need gradients.
                    self.matrix = row_products(self.basis * self.scales, self.basis)
            return row_products(x.flatten(1) - self.centre, self.matrix).view(x.shape)  # The matrix is symmetric.
        return x

    def undo(self, whitened: Tensor) -> Tensor:
        x = whitened
        if self.colours is not None and self.gains is not None:
            x = filtered(x, self.colours, 1 / self.gains)
        if self.basis is not None and self.scales is not None and self.centre is not None:
            x = ((x.flatten(1) @ self.basis / self.scales) @ self.basis.T + self.centre).view(x.shape)
        return x * self.std + self.mean

    @classmethod
    def standardising(cls, chunks: Iterable[Tensor]) -> Self:
        count, total, squares = 0, torch.zeros(()), torch.zeros(())
        for images in chunks:
            variance, mean = (part.double() for part in torch.var_mean(images.flatten(2), dim=2, correction=0))
            count += len(images)
            total, squares = total + mean.sum(0), squares + (variance + mean**2).sum(0)
        mean = total / count
        std = (squares / count - mean**2).clamp(min=0).sqrt()
        # A channel that is constant, or nearly so beside the others, must not have its rounding amplified.
        std = std.clamp(min=0.05 * float(std.max()) or 1.0)
        return cls({"mean": mean.float()[:, None, None], "std": std.float()[:, None, None]})

    def with_spectral(self, chunks: Iterable[Tensor], absolute: bool = False) -> Whitening:
        """Add per-frequency gains. The absolute ridge acts on raw pixels; the relative one on standardised."""
        std = torch.ones_like(self.std) if absolute else self.std
        colours, power = spectrum_of((images - self.mean) / std for images in chunks)
        return Whitening({"mean": self.mean, "std": std, "colours": colours, "gains": _gains(power, absolute)})

    def with_zca(self, chunks: Iterable[Tensor], absolute: bool = False, centred: bool = True) -> Whitening:
        """Add full ZCA, with the same choice of ridge."""
        std = torch.ones_like(self.std) if absolute else self.std
        count, total, products = 0, torch.zeros(()), torch.zeros(())
        for images in chunks:
            rows = ((images - self.mean) / std).flatten(1)
            columns = rows.T.contiguous()
            count, total, products = count + len(rows), total + rows.sum(0), products + row_products(columns, columns)
        centre = total / count * centred
        power, basis = torch.linalg.eigh(products / count - centre[:, None] * centre)
        scales = _gains(power, absolute)
        if not absolute:
            scales[: max(0, len(scales) - count)] = 1  # Directions that so few images cannot span are left alone.
        return Whitening({"mean": self.mean, "std": std, "centre": centre, "basis": basis, "scales": scales})


def spectrum_of(chunks: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """For centred images: the principal directions of their colours, and the power of each at each frequency."""
    count, products = 0, torch.zeros(())
    for images in chunks:
        spectrum, count = dct(images), count + len(images)
        products = products + torch.stack([(spectrum * plane[:, None]).sum(0) for plane in spectrum.unbind(1)])
    covariance = products.double() / count
    colours = torch.linalg.eigh(covariance.sum((2, 3))).eigenvectors
    return colours.float(), torch.einsum("ck,cdhw,dk->khw", colours, covariance, colours).float().clamp(min=0)


def _gains(power: Tensor, absolute: bool) -> Tensor:
    return (power.clamp(min=0) + RIDGE * (1.0 if absolute else float(power.mean()) or 1.0)).rsqrt()


@cache
def _cosine_matrix(side: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    index = torch.arange(side, dtype=torch.float64)
    basis = math.sqrt(2 / side) * torch.cos(math.pi * index[:, None] * (index + 0.5) / side)
    basis[0] /= math.sqrt(2)
    return basis.to(device, dtype)


def _cosines(images: Tensor) -> list[Tensor]:
    return [_cosine_matrix(side, images.dtype, images.device) for side in images.shape[-2:]]


def dct(images: Tensor) -> Tensor:
    """The orthonormal cosine transform of the last two axes."""
    rows, columns = _cosines(images)
    return rows @ (images @ columns.T)


def inverse_dct(spectrum: Tensor) -> Tensor:
    rows, columns = _cosines(spectrum)
    return rows.T @ (spectrum @ columns)


def filtered(images: Tensor, colours: Tensor, gains: Tensor) -> Tensor:
    rotated = (colours.T @ images.flatten(2)).view(images.shape)
    return (colours @ inverse_dct(dct(rotated) * gains).flatten(2)).view(images.shape)
