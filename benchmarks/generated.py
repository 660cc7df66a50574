"""What the benchmarks need to write datasets of their own."""

from pathlib import Path

import numpy as np


def idx_header(shape: tuple[int, ...], dtype: str = "u1") -> bytes:
    return bytes([0, 0, {"u1": 8, ">i4": 12}[dtype], len(shape)]) + np.array(shape, ">u4").tobytes()


def idx_noise(folder: Path, count: int, side: int, classes: int) -> Path:
    """Write colour images of noise as IDX files, 10,000 at a time."""
    folder.mkdir()
    generator = np.random.default_rng(0)
    for name, shape in (("images-idx4", (count, side, side, 3)), ("labels-idx1", (count,))):
        with (folder / f"train-{name}-ubyte").open("wb") as file:
            file.write(idx_header(shape, "u1" if shape[1:] else ">i4"))
            for start in range(0, count, 10_000):
                labels = (np.arange(start, start + 10_000) % classes).astype(">i4")
                file.write(generator.bytes(10_000 * side * side * 3) if shape[1:] else labels.tobytes())
    return folder


def patterns(path: Path, count: int, shape: tuple[int, int, int], classes: int) -> Path:
    """Write an npz file in which each class is a coarse pattern under noise. `shape` is height, width and channels."""
    rng, (height, width, channels) = np.random.default_rng(0), shape
    coarse = rng.uniform(60, 196, (classes, 4, 4, channels)).astype(np.float32)
    looks = coarse[:, np.arange(height) * 4 // height][:, :, np.arange(width) * 4 // width]
    arrays = {}
    for split, size in (("train", count), ("test", count // 5)):
        labels = np.arange(size) % classes
        noise = 50 * rng.standard_normal((size, *shape), np.float32)
        arrays |= {f"x_{split}": (looks[labels] + noise).clip(0, 255).astype(np.uint8), f"y_{split}": labels}
    np.savez(path, **arrays)
    return path
