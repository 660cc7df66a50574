"""Generated pictures with the statistics of photos, and frames of them."""

import numpy as np


def scenes(count, side=32, channels=3, seed=0):
    """uint8 [count, side, side, channels], with weaker waves the faster they are."""
    frequency = np.fft.fftfreq(side)
    strength = 1 / (np.hypot(frequency[:, None], frequency) + 1 / side) ** 1.5
    white = np.random.default_rng(seed).normal(size=(count, channels, side, side))
    waves = np.fft.ifft2(np.fft.fft2(white + white[:, :1]) * strength).real
    waves -= waves.mean((1, 2, 3), keepdims=True)
    return as_bytes(120 + 40 * waves / waves.std((1, 2, 3), keepdims=True)).transpose(0, 2, 3, 1)


def as_bytes(values):
    return np.rint(values).clip(0, 255).astype(np.uint8)


def frames(stills, each, seed=0):
    """Each still `each` times, moved by up to a pixel and noisy. Frame i shows still i // each."""
    random = np.random.default_rng(seed)
    moved = np.stack([np.roll(still, random.integers(0, 2, 2), (0, 1)) for still in stills.repeat(each, 0)])
    return as_bytes(moved + random.normal(0, 2, moved.shape))
