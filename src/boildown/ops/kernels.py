"""Kernels of infinitely wide, fully connected ReLU networks."""

import math

import torch
from torch import Tensor

WEIGHT_VARIANCE = 2.0
BIAS_VARIANCE = 0.01


def relu_kernels(left: Tensor, right: Tensor, depth: int) -> tuple[Tensor, Tensor]:
    """Return the NNGP kernel and the NTK between [n, d] and [m, d] rows, for `depth` hidden layers."""
    left, right = left.double(), right.double()
    scale = WEIGHT_VARIANCE / left.shape[1]
    nngp = scale * left @ right.T + BIAS_VARIANCE
    left_variance, right_variance = (scale * x.square().sum(1) + BIAS_VARIANCE for x in (left, right))
    ntk = nngp
    for _ in range(depth):
        norm = left_variance.sqrt()[:, None] * right_variance.sqrt()
        cos = nngp / norm
        # arccos has an infinite slope at 1, which every diagonal entry reaches. Identical rows get angle 0.
        angle = torch.where(cos > 1 - 1e-12, 0.0, cos.clamp(-1 + 1e-12, 1 - 1e-12).acos())
        both_active = (math.pi - angle) / (2 * math.pi)
        nngp = WEIGHT_VARIANCE * norm * (angle.sin() / (2 * math.pi) + both_active * cos) + BIAS_VARIANCE
        ntk = nngp + ntk * WEIGHT_VARIANCE * both_active
        left_variance, right_variance = (
            WEIGHT_VARIANCE * variance / 2 + BIAS_VARIANCE for variance in (left_variance, right_variance)
        )
    return nngp, ntk
