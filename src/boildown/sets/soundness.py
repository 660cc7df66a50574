"""Whether a set's parts agree. A checksum shows damage, but not what was edited and saved again."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, get_args

import torch
from torch import Tensor

from boildown.core.contracts import MOST_DECODERS
from boildown.core.guarantee import is_sound
from boildown.core.task import Shape
from boildown.data.limits import MAX_SIDE
from boildown.forms import FORMS
from boildown.ops.codec import Coded
from boildown.ops.whitening import Whitening
from boildown.sets.origin import Fit, Origin
from boildown.sets.storage import Storage

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RuntimeError, ArithmeticError)
Claims = Iterator[tuple[object, str]]
_UNFIT_WHITENING = "its whitening does not fit its images"
_NOT_FINITE = "it holds NaN or infinity"


class Unsound(Exception):
    """The first thing that is wrong with a set."""


def require(claims: Claims) -> None:
    """Each claim relies on those before it."""
    for holds, problem in claims:
        if not holds:
            raise Unsound(problem)


def storage_claims(storage: Storage, shape: Shape, most_bytes: float = math.inf) -> Claims:
    """Nothing is decoded until these have found its size to be fair."""
    sides = len(shape) == 3 and all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in shape)
    yield sides and shape[0] in (1, 3), f"its shape {list(shape)} is not grey or RGB of at most {MAX_SIDE} px"
    allowed: dict[str, Container[int]] = {"1": [1], "2": [2], "3": [3], "c": [shape[0]]}
    allowed |= {"k": range(1, MOST_DECODERS + 1), "h": range(1, shape[1] + 1), "w": range(1, shape[2] + 1)}
    rows = 0
    for piece in storage.pieces:
        yield piece.form in FORMS, f"its form {piece.form!r} is unknown to this boildown"
        most, decoders = 1, 1
        for name, code in piece.codes.items():
            axes = FORMS[piece.form].axes.get(name, "nchw")
            fits = all(size in allowed.get(axis, [size]) for axis, size in zip(axes, code.shape, strict=False))
            yield fits and len(axes) == len(code.shape), f"its {name!r} is larger than its shape, or does not fit it"
            if isinstance(code, Coded) and code.grid.colours is not None:
                yield axes.endswith("chw"), f"its {name!r} is rounded as pictures are, and is none"
            if axes.startswith("k"):
                decoders = max(decoders, code.shape[0])
            elif axes.startswith(("n", "b")):
                most = max(most, code.shape[0])
        rows += most * decoders
    yield len(storage.pieces) == 1 or storage.order is not None, "its merged parts have no order"
    yield storage.order is None or (storage.order.ndim == 1 and len(storage.order) <= rows), "its order is too long"
    # One tensor of the file may stand for several codes, so their sizes count again here.
    decoded = 4 * max(rows * math.prod(shape), storage.stored_values)
    yield decoded <= most_bytes, f"it would unpack to {decoded:,} bytes, past the limit of {most_bytes:,} for its size"


def label_claims(classes: list[str], labels: Tensor, learned: Tensor | None) -> Claims:
    named = isinstance(classes, list) and all(isinstance(name, str) for name in classes)
    yield named, "its class names are not a list of texts"
    yield labels.dtype == torch.int64 and labels.ndim == 1 and len(labels), "its labels are not a row of int64"
    yield labels.min() >= 0 and labels.max() < len(classes), f"its labels lie outside its {len(classes)} classes"
    if learned is not None:
        rows = learned.dtype == torch.float32 and learned.shape[1:] == (len(classes),) and len(learned)
        yield rows and len(labels) % len(learned) == 0, "its learned labels do not match its images and classes"
        yield learned.isfinite().all(), _NOT_FINITE


def pixel_claims(
    images: Tensor, count: int, shape: Shape, pixel_range: tuple[float, float], whitening: dict[str, Tensor]
) -> Claims:
    low, high = pixel_range
    yield -math.inf < low < high < math.inf, "its range of pixels is empty"
    wanted = {"mean": (shape[0], 1, 1), "std": (shape[0], 1, 1), "colours": (shape[0], shape[0]), "gains": shape}
    yield all(part.shape == wanted[name] for name, part in whitening.items()), _UNFIT_WHITENING
    yield images.shape == (count, *shape) and images.dtype == torch.float32, "its images do not match its labels"
    yield all(tensor.isfinite().all() for tensor in (images, *whitening.values())), _NOT_FINITE
    yield Whitening(whitening)(images[:1]).isfinite().all(), _UNFIT_WHITENING


def origin_claims(origin: Origin, classes: int, channels: int) -> Claims:
    yield origin.thresholds is None or len(origin.thresholds) == classes, "its hold-out does not match its classes"
    whole = all(isinstance(count, int) and 0 <= count < 1 << 53 for count in origin.counts or ())
    yield origin.counts is None or (whole and len(origin.counts) == classes), "its counts do not match its classes"
    yield origin.fit in get_args(Fit), "it does not say how its pictures were fitted to their size"
    white, ends = origin.scale.white, origin.scale.ends
    rising = ends is None or (len(ends) in (1, channels) and all(-math.inf < a < b < math.inf for a, b in ends))
    yield 0 < white < math.inf and rising, "its scale is not one of pixels"


def record_claims(
    made_with: Mapping[str, Any], history: Sequence[tuple[int, float]], privacy: Mapping[str, Any] | None, real: bool
) -> Claims:
    ipc = made_with.get("ipc")
    yield "method" in made_with and isinstance(ipc, int) and ipc > 0, "it does not say how it was made"
    if "pruning" in made_with:
        sizes, points, full = (made_with["pruning"][key] for key in ("sizes", "points", "full"))
        counts, shares = [*sizes, *(size for size, _, _ in points)], [full or 0, *(share for _, share, _ in points)]
        sound = all(isinstance(count, int) and count > 0 for count in counts) and all(0 <= one <= 1 for one in shares)
        yield sound, "its pruning is not one of sizes and accuracies"
    yield all(len(point) == 2 for point in history), "its history is not one of steps and losses"
    yield privacy is None or is_sound(privacy), "its privacy is not an epsilon, a delta and a unit"
    yield isinstance(real, bool), "it does not say whether it holds real images"
