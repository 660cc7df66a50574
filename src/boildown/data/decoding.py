"""Decode one split's blocks, a few ahead of the writer."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from boildown.core.progress import announce
from boildown.data import pictures
from boildown.data.arrays import channels_first, whole_numbers
from boildown.data.layout import Encoded
from boildown.data.numbering import Numbered
from boildown.data.sizes import Size
from boildown.data.spool import Spool, stack
from boildown.data.workers import core_count, decoding_pool


class Rows(NamedTuple):
    """[n] each: what is known of a split's images beside their pixels."""

    labels: np.ndarray
    named: np.ndarray
    in_source: np.ndarray
    originals: np.ndarray
    channels: np.ndarray  # This and the rest are as the image came.
    heights: np.ndarray
    widths: np.ndarray
    whole_numbers: np.ndarray
    more_pages: np.ndarray


def drain(blocks: Iterator[Numbered], size: Size, crop: bool, spool: Spool) -> Rows:
    head = list(islice(blocks, 3))
    pending: deque[Future[tuple[np.ndarray, np.ndarray]]] = deque()
    columns, facts = [], []

    def write_next() -> None:
        pixels, own = pending.popleft().result()
        spool.append(pixels)
        facts.append(own)

    with decoding_pool(many_files=len(head) == 3 and isinstance(head[0].images[0], Encoded)) as pool:
        for block in chain(head, blocks):
            pending.append(pool.submit(_decoded, block.images, size, crop))
            columns.append(block.columns)
            if len(pending) > 2 * core_count():
                write_next()
                announce("Reading", None, f"{spool.count:,} {spool.path.stem} images")
        while pending:
            write_next()
    return Rows(*np.concatenate(columns, axis=1), *np.concatenate(facts, axis=1))


def _decoded(images: np.ndarray | Sequence[Any], size: Size, crop: bool) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, and the last five columns of `Rows`."""
    if isinstance(images, np.ndarray):
        images = channels_first(images)
        if images.shape[2:] == size:
            return images, np.array(np.broadcast_arrays(*images.shape[1:], whole_numbers(images), 0))
    found = [pictures.decode(image, size, crop) for image in images]
    facts = [(len(each.pixels), *each.size, each.whole_numbers, each.more_pages) for each in found]
    return stack([each.pixels for each in found]), np.array(facts).T
