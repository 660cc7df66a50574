"""Whether a set's parts agree. A checksum shows damage, but not what was edited and saved again."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch

from boildown.data.limits import FREE_EXPANSION, MAX_EXPANSION, MAX_SIDE
from boildown.forms import FORMS
from boildown.ops.whitening import Whitening

if TYPE_CHECKING:
    from boildown.sets.distilled import DistilledSet

MALFORMED = (LookupError, TypeError, ValueError, AttributeError, RuntimeError, ArithmeticError)


def flaw(small: DistilledSet, file_bytes: float = math.inf) -> str | None:
    """The first thing that is wrong with a set. Nothing is decoded until its size is known to be fair."""
    for holds, problem in _claims(small, file_bytes):
        if not holds:
            return problem
    return None


def _claims(small: DistilledSet, file_bytes: float) -> Iterator[tuple[object, str]]:
    """Each claim relies on those before it."""
    classes, labels, shape, learned = small.classes, small.labels, small.shape, small.learned
    named = isinstance(classes, list) and all(isinstance(name, str) for name in classes)
    yield named, "its class names are not a list of texts"
    yield labels.dtype == torch.int64 and labels.ndim == 1 and len(labels), "its labels are not a row of int64"
    yield labels.min() >= 0 and labels.max() < len(classes), f"its labels lie outside its {len(classes)} classes"
    sides = len(shape) == 3 and all(isinstance(side, int) and 0 < side <= MAX_SIDE for side in shape)
    yield sides and shape[0] in (1, 3), f"its shape {list(shape)} is not grey or RGB of at most {MAX_SIDE} px"
    low, high = small.pixel_range
    yield -math.inf < low < high < math.inf, "its range of pixels is empty"
    yield small.form in FORMS, f"its form {small.form!r} is unknown to this boildown"
    maps = [code.shape[2:] for code in small.codes.values() if code.ndim == 4]
    yield all(max(size) <= MAX_SIDE for size in maps), "its stored images are larger than its shape"
    lengths = {name: len(code) for name, code in small.codes.items() if code.ndim}
    haba = lengths.get("bases", 0) * lengths.get("first", 0)  # Each base goes through each hallucinator.
    decoded = 4 * max(len(labels), haba, *lengths.values()) * math.prod(shape)
    fair = decoded <= max(FREE_EXPANSION, MAX_EXPANSION * file_bytes)
    yield fair, f"it would unpack to {decoded:,} bytes, past the limit of {MAX_EXPANSION} times its size"
    images = small.images
    yield images.shape == (len(labels), *shape) and images.dtype == torch.float32, "its images do not match its labels"
    if learned is not None:
        rows = learned.dtype == torch.float32 and learned.shape[1:] == (len(classes),) and len(learned)
        yield rows and len(labels) % len(learned) == 0, "its learned labels do not match its images and classes"
    numbers = [images, *small.codes.values(), *small.whitening.values(), *([] if learned is None else [learned])]
    yield all(tensor.isfinite().all() for tensor in numbers), "it holds NaN or infinity"
    whitened = Whitening(small.whitening)(images[:1])
    yield whitened.shape == images[:1].shape and whitened.isfinite().all(), "its whitening does not fit its images"
    ipc, thresholds = small.made_with.get("ipc"), small.origin.thresholds
    yield "method" in small.made_with and isinstance(ipc, int) and ipc > 0, "it does not say how it was made"
    yield thresholds is None or len(thresholds) == len(classes), "its hold-out does not match its classes"
    yield all(len(point) == 2 for point in small.history), "its history is not one of steps and losses"
    if (privacy := small.privacy) is not None:
        whole = 0 < privacy["epsilon"] < math.inf and 0 <= privacy["delta"] < 1 and isinstance(privacy["unit"], str)
        yield whole, "its privacy is not an epsilon, a delta and a unit"
