"""`select`: the selectors on any feature matrix."""

from functools import partial
from typing import Any

lazy import numpy as np
lazy import torch
lazy from torch import Tensor

from boildown.core.display import public
from boildown.core.errors import InputError, choose, require_whole
lazy from boildown.core.contracts import Selection
lazy from boildown.core.randomness import stream
lazy from boildown.data.arrays import check_counts, label_vector
lazy from boildown.inits import SELECTORS, greedy, sensitivity


@public
def select(
    features: Any,
    count: int,
    *,
    method: str = "herding",
    labels: Any = None,
    bandwidth: float | None = None,
    seed: int = 0,
) -> Selection:
    """Choose a coreset. Returns distinct `indices`, and `weights` whose weighted sum estimates the mean of all rows.

    Args:
        features: An [n, d] array or tensor.
        count: How many rows to pick; with `labels`, how many of each class, or all that a smaller class has.
        bandwidth: Of the Gaussian kernel. It makes `herding` kernel herding; `ntk-coreset` uses the median
            distance without it.
    """
    selector, count = choose("selector", method, SELECTORS), require_whole("count", count, 1)
    if bandwidth is not None:
        if method not in ("herding", "ntk-coreset") or not bandwidth > 0:
            raise InputError("bandwidth must be positive, and only herding and ntk-coreset have a kernel to use it.")
        kernelled = greedy.kernel_herding if method == "herding" else sensitivity.ntk_coreset
        selector = partial(kernelled, bandwidth=bandwidth)
    rows = _matrix(features)
    if labels is None:
        if count > len(rows):
            raise InputError(f"Cannot pick {count} distinct rows from {len(rows)}. Lower count.")
        return selector(rows - rows.mean(0), count, stream(seed, "select"))
    classes = torch.from_numpy(np.unique(label_vector(_on_cpu(labels)), return_inverse=True)[1])
    check_counts(len(rows), len(classes))
    indices, weights = [], []
    for c, members in enumerate(classes.argsort(stable=True).split(classes.bincount().tolist())):
        own = rows[members]
        chosen = selector(own - own.mean(0), min(count, len(own)), stream(seed, "select", c))
        indices.append(members[chosen.indices])
        weights.append(chosen.weights * len(own) / len(rows))
    return Selection(torch.cat(indices), torch.cat(weights))


def _on_cpu(labels: Any) -> Any:
    """NumPy cannot read a tensor on a GPU, nor a list of them."""
    if isinstance(labels, list | tuple):
        return [_on_cpu(label) for label in labels]
    return labels.tolist() if isinstance(labels, torch.Tensor) else labels


def _matrix(features: Any) -> Tensor:
    problem = InputError("features must be a matrix of numbers that is not empty and holds no NaN or infinity.")
    try:
        rows = (
            features if isinstance(features, torch.Tensor) else torch.from_numpy(np.require(features, None, ("C", "W")))
        )
        rows = rows.detach().cpu().reshape(len(rows), -1)
    except (TypeError, ValueError, RuntimeError) as error:
        raise problem from error
    rows = rows if rows.dtype == torch.float64 else rows.float()
    if not rows.numel() or not all(bound.isfinite() for bound in rows.aminmax()):
        raise problem
    return rows
