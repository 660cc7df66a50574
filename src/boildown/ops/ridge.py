"""Kernel ridge regression, shared by FRePo, KIP, RFAD and the `krr` protocol."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

from boildown.ops.products import row_products

_FORGIVING_RIDGE = 1e-2  # From here, the rounding of a float32 kernel is small beside the ridge.


def ridge_solve(kernel: Tensor, targets: Tensor, ridge: float) -> Tensor:
    """Return (kernel + lambda I)^-1 targets in float64, with lambda = ridge x trace / rows.

    A relative ridge suits any feature scale. It also bounds the condition number by rows / ridge, so in
    float64 the factorisation holds even when duplicate images make the kernel singular.
    """
    kernel = kernel.double()
    shift = ridge * kernel.diagonal().sum() / len(kernel) + 1e-30
    identity = torch.eye(len(kernel), dtype=kernel.dtype, device=kernel.device)
    return torch.linalg.solve_ex(kernel + shift * identity, targets.double()).result


def ridge_weights(support: Tensor, targets: Tensor, ridge: float) -> Tensor:
    """Fit [m, k] targets on [m, d] features, and return the [d, k] weights of the linear predictor.

    Predicting through these weights costs k columns where the query kernel would cost m.
    """
    exact = support if ridge >= _FORGIVING_RIDGE else support.double()
    shift, wanted = ridge * exact.square().sum() / len(exact) + 1e-30, targets.to(exact)

    def to_weights(coefficients: Tensor) -> Tensor:
        return (coefficients.T @ exact).T  # Ten times as fast as exact.T @ coefficients.

    if len(exact) > exact.shape[1]:  # The same predictor from the smaller of the two systems.
        return _solved(exact.T, shift, lambda w: to_weights(wanted - exact @ w), to_weights(wanted)).to(support.dtype)
    return to_weights(_solved(exact, shift, lambda c: wanted - exact @ to_weights(c), wanted)).to(support.dtype)


def _solved(rows: Tensor, shift: Tensor, left_over: Callable[[Tensor], Tensor], wanted: Tensor) -> Tensor:
    """Solve (rows rows^T + shift I) x = wanted. `left_over(x)` is wanted - rows rows^T x, by narrow products."""

    def solve(right: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(factor, right.double(), upper=False)
        return torch.linalg.solve_triangular(factor.T, half, upper=True).to(rows)

    with torch.no_grad():
        system = row_products(plain := rows.detach().contiguous(), plain).double()
        system.diagonal().add_(shift)
        factor = torch.linalg.cholesky_ex(system).L
        solution = solve(wanted)
    # Solving again for the residual, which is near zero, gives the solution its gradient. That way no product in
    # the backward pass is wider than the targets, where differentiating the system would take two of its own size.
    return solution + solve(left_over(solution) - shift * solution)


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


def lenient(cross_entropy: Tensor, power: float) -> Tensor:
    """(1 - p^power) / power for the true class's probability p, so that hopeless examples count less.

    It is the generalised cross-entropy of Zhang and Sabuncu (2018).
    """
    return -torch.expm1(-power * cross_entropy) / power if power else cross_entropy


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
