"""Differentiable augmentation. A draw is an object, so two batches can share it."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Generator, Tensor
from torch.nn import functional

from boildown.core.hardware import like
from boildown.core.randomness import below, drawn

View = Callable[[Tensor], Tensor]
Operation = Callable[[Tensor, Tensor], Tensor]
_LEAST_EACH = 10  # Images for each operation, from which one more or less does not matter.


def draw_view(family: str, flip: bool, count: int, rng: Generator) -> View:
    """Pick one operation of `family`, with parameters for `count` images. A count of 1 fits any batch."""
    if family == "none":
        return lambda images: images
    operation, noise = _one_of(family, flip, rng), _noise(count, rng)
    return lambda images: images if _is_features(images) else operation(images, like(noise, images))


def augment(images: Tensor, family: str, flip: bool, rng: Generator) -> Tensor:
    """Apply one operation, with each image's own parameters."""
    return images if family == "none" or _is_features(images) else _applied(_one_of(family, flip, rng), images, rng)


def augment_variously(images: Tensor, family: str, flip: bool, rng: Generator, share: float = 1.0) -> Tensor:
    """Divide a random `share` of the images equally between the family's operations."""
    if family == "none" or _is_features(images) or not (count := len(images)):
        return images
    operations, varied = _operations(family, flip), round(share * count)
    if len(operations) == share == 1:
        return augment(images, family, flip, rng)
    if varied < _LEAST_EACH * len(operations):  # The first operations get any images that are left over.
        first = below(len(operations), rng)
        operations = operations[first:] + operations[:first]
    order = drawn(lambda rng: torch.randperm(count, generator=rng), rng, images.device)
    chosen, rest = images.index_select(0, order).tensor_split([varied])
    parts = zip(operations, chosen.tensor_split(len(operations)), strict=True)
    done = [_applied(operation, part, rng) for operation, part in parts if len(part)]
    return torch.cat([*done, rest]).index_select(0, order.argsort())


def mixed(images: Tensor, others: Tensor, rng: Generator) -> Tensor:
    """Each image with up to as much of another. A rotation keeps the contrast, where a weighted mean would lower it."""
    angle = like(math.pi / 4 * torch.rand(len(images), 1, 1, 1, generator=rng), images)
    return angle.cos() * images + angle.sin() * others


def _noise(count: int, rng: Generator) -> Tensor:
    return torch.rand(3, count, generator=rng) * 2 - 1


def _applied(operation: Operation, images: Tensor, rng: Generator) -> Tensor:
    return operation(images, drawn(partial(_noise, len(images)), rng, images.device).to(images.dtype))


def _one_of(family: str, flip: bool, rng: Generator) -> Operation:
    operations = _operations(family, flip)
    return operations[below(len(operations), rng)]


def _operations(family: str, flip: bool) -> list[Operation]:
    if family == "crop":  # Ordinary loops do both to every image, where the papers pick one operation.
        return [partial(_crop, flip=flip)]
    if family == "resized-crop":
        return [partial(_resized_crop, flip=flip)]
    return _FAMILIES[family] + ([_mirror] if flip else [])


def _is_features(images: Tensor) -> bool:
    """A frozen backbone's features come as images of one pixel. Its input is augmented instead."""
    return images.shape[2:] == (1, 1)


# Every operation takes [n, C, H, W] images and [3, n or 1] noise that is uniform on [-1, 1).


def _mirror(images: Tensor, noise: Tensor) -> Tensor:
    return torch.where(noise[0, :, None, None, None] > 0, images.flip(3), images)


def _stretch(images: Tensor, factor: Tensor, over: tuple[int, ...]) -> Tensor:
    mean = images.mean(over, keepdim=True)
    return torch.addcmul(mean, images - mean, factor)


def _mild_colour(images: Tensor, noise: Tensor) -> Tensor:
    light, contrast, saturation = 0.25 * noise[..., None, None, None]
    return _stretch(_stretch(images + light, contrast.exp(), (1, 2, 3)), saturation.exp(), (1,))


def _strong_colour(images: Tensor, noise: Tensor) -> Tensor:
    light, saturation, contrast = noise[..., None, None, None]
    return _stretch(_stretch(images + light / 2, 1 + saturation, (1,)), 1 + contrast / 2, (1, 2, 3))


def _warp(images: Tensor, rows: list[Tensor], outside: str, mode: str = "bilinear") -> Tensor:
    """Sample through the 2 x 3 matrix `rows`, which acts on (x, y, 1) with the image spanning [-1, 1]."""
    count, _, height, width = images.shape
    matrix = torch.stack(rows, dim=1).view(-1, 2, 3)
    x, y = (
        (2 * torch.arange(side, dtype=images.dtype, device=images.device) + 1) / side - 1 for side in (width, height)
    )
    points = torch.stack([x.expand(height, -1), y[:, None].expand(-1, width), x.new_ones(height, width)])
    grid = (matrix @ points.flatten(1)).view(-1, 2, height, width).permute(0, 2, 3, 1)
    return functional.grid_sample(images, grid.expand(count, -1, -1, -1), mode, outside, align_corners=False)


def _move(images: Tensor, zoom: Tensor, offset: Tensor, outside: str, mode: str = "bilinear") -> Tensor:
    zero = torch.zeros_like(zoom[0])
    return _warp(images, [zoom[0], zero, offset[0], zero, zoom[1], offset[1]], outside, mode)


def _rotate(images: Tensor, noise: Tensor, outside: str) -> Tensor:
    angle = math.radians(15) * noise[0]
    aspect = images.shape[2] / images.shape[3]  # Without it, a rotation shears a non-square image.
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    return _warp(images, [cos, -sin * aspect, zero, sin / aspect, cos, zero], outside)


def _zoom(images: Tensor, noise: Tensor) -> Tensor:
    zoom = (1.25 ** noise[2]).expand(2, -1)
    return _move(images, zoom, noise[:2] * (1 - zoom).abs(), "border")


def _translate(images: Tensor, noise: Tensor) -> Tensor:
    return _move(images, torch.ones_like(noise), 0.25 * noise, "border")


def _scale(images: Tensor, noise: Tensor) -> Tensor:
    return _move(images, 1 / 1.2 + (1.2 - 1 / 1.2) * (noise + 1) / 2, torch.zeros_like(noise), "zeros")


def _whole(noise: Tensor, choices: int) -> Tensor:
    return ((noise + 1) / 2 * choices).floor().clamp(max=choices - 1)


def _shift(images: Tensor, noise: Tensor) -> Tensor:
    offsets = []
    for axis, side in enumerate((images.shape[3], images.shape[2])):
        reach = int(side / 8 + 0.5)
        offsets.append(2 * (_whole(noise[axis], 2 * reach + 1) - reach) / side)
    return _move(images, torch.ones_like(noise), torch.stack(offsets), "zeros", "nearest")


def _crop(images: Tensor, noise: Tensor, flip: bool) -> Tensor:
    """Pad an eighth of each side by reflection, and cut the image's own size out again."""
    count, channels, height, width = images.shape
    sources = []
    for axis, side in enumerate((height, width)):
        position = torch.arange(side, device=images.device) + _whole(noise[axis], 2 * (side // 8) + 1).long()[:, None]
        sources.append(side - 1 - (side - 1 - (position - side // 8).abs()).abs())
    rows, columns = sources
    if flip:
        columns = torch.where(noise[2, :, None] > 0, columns.flip(1), columns)
    index = (rows[:, :, None] * width + columns[:, None]).flatten(1)[:, None].expand(count, channels, -1)
    return images.flatten(2).gather(2, index).view(images.shape)


def _resized_crop(images: Tensor, noise: Tensor, flip: bool) -> Tensor:
    """Enlarge a part with 35 to 100% of the area. The noise's size gives the area, and its sign the mirroring."""
    side = (1 - 0.65 * noise[2].abs()).sqrt()
    across = side.copysign(noise[2]) if flip else side
    return _move(images, torch.stack([across, side]), noise[:2] * (1 - side), "border")


def _cutout(images: Tensor, noise: Tensor, inside: bool) -> Tensor:
    covered = []
    for axis, side in enumerate(images.shape[2:]):
        if inside:
            box = side // 4
            first = _whole(noise[axis], side - box + 1)
        else:
            box = int(side / 2 + 0.5)
            first = _whole(noise[axis], side + 1 - box % 2) - box // 2
        position = torch.arange(side, dtype=images.dtype, device=images.device) - first[:, None]
        covered.append((position >= 0) & (position < box))
    return images * ~(covered[0][:, None, :, None] & covered[1][:, None, None, :])


_FAMILIES: dict[str, list[Operation]] = {
    "frepo": [_mild_colour, _zoom, partial(_rotate, outside="border"), _translate, partial(_cutout, inside=True)],
    "dsa": [_strong_colour, _shift, partial(_cutout, inside=False), _scale, partial(_rotate, outside="zeros")],
}
