"""Kernel ridge regression, shared by FRePo, KIP, RFAD and the `krr` protocol."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

_FORGIVING_RIDGE = 1e-2  # From here, the rounding of a float32 kernel is small beside the ridge.


def ridge_solve(kernel: Tensor, targets: Tensor, ridge: float, rows: int | None = None) -> Tensor:
    """Return (kernel + lambda I)^-1 targets in float64, with lambda = ridge x trace / rows.

    A relative ridge suits any feature scale. It also bounds the condition number by rows / ridge, so in
    float64 the factorisation holds even when duplicate images make the kernel singular.
    """
    kernel = kernel.double()
    shift = ridge * kernel.diagonal().sum() / (rows or len(kernel)) + 1e-30
    identity = torch.eye(len(kernel), dtype=kernel.dtype, device=kernel.device)
    return torch.linalg.solve_ex(kernel + shift * identity, targets.double()).result


def ridge_weights(support: Tensor, targets: Tensor, ridge: float) -> Tensor:
    """Fit [m, k] targets on [m, d] features, and return the [d, k] weights of the linear predictor.

    Predicting through these weights costs k columns where the query kernel would cost m.
    """
    exact = support if ridge >= _FORGIVING_RIDGE else support.double()
    if len(support) <= support.shape[1]:
        weights = (ridge_solve(exact @ exact.T, targets, ridge).to(exact).T @ exact).T  # Ten times as fast this way.
    else:  # The same predictor from the smaller of the two systems.
        weights = ridge_solve(exact.T @ exact, exact.T @ targets.to(exact), ridge, rows=len(support))
    return weights.to(support.dtype)


def half_squared_errors(predicted: Tensor, targets: Tensor) -> Tensor:
    """Each example's error, summed over classes."""
    return 0.5 * (predicted - targets).square().sum(dim=1)


def label_margin(targets: Tensor) -> Tensor:
    """Mean gap between each row's two largest entries, counted up to 1/classes."""
    top = targets.topk(2, dim=1).values
    return (top[:, 0] - top[:, 1]).clamp(max=1 / targets.shape[1]).mean()


def platt_errors(predicted: Tensor, labels: Tensor, log_scale: Tensor) -> Tensor:
    """Each example's cross-entropy, with predictions scaled by a learned temperature."""
    return functional.cross_entropy(log_scale.exp() * predicted, labels, reduction="none")


def solve_labels(kernel: Tensor, blocks: Iterable[tuple[Tensor, Tensor]], ridge: float) -> Tensor:
    """Return the support labels of least norm that fit the real data best.

    Args:
        kernel: [m, m] between the support examples.
        blocks: Pairs of an [n, m] kernel from real to support examples, and [n, k] real targets.
    """
    inverse = ridge_solve(kernel, torch.eye(len(kernel)).to(kernel), ridge)
    gram = moment = inverse.new_zeros(())
    for cross, targets in blocks:
        design = cross.double() @ inverse
        gram, moment = gram + design.T @ design, moment + design.T @ targets.double()
    return torch.linalg.pinv(gram, hermitian=True) @ moment
