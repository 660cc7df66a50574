"""A set's images as its file holds them: the codes of one form, or of each of several sets that were merged."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from boildown.core.errors import choose
from boildown.core.protocol import to_eight_bits
from boildown.core.task import Shape
from boildown.forms import FORMS
from boildown.ops.codec import Coded

_CHUNK_VALUES = 1 << 20


@dataclass(frozen=True)
class Piece:
    form: str
    codes: Mapping[str, Tensor | Coded]
    rounded: tuple[float, float] | None = None  # The range to which decoded pixels are clipped, and rounded to 8 bits.

    def values(self) -> dict[str, Tensor]:
        return {name: code.values() if isinstance(code, Coded) else code for name, code in self.codes.items()}

    def images(self, shape: Shape) -> Tensor:
        """Arithmetic is in float64, where the order of a sum is all but lost in the final rounding."""
        form, codes = choose("form", self.form, FORMS), self.values()
        if form.compact:
            images = form.decode({name: code.double() for name, code in codes.items()}, shape).float()
        else:
            images = form.decode(codes, shape)
        if not self.rounded:
            return images
        rounded, rows = torch.empty_like(images), max(1, _CHUNK_VALUES // math.prod(shape))
        for part, exact in zip(rounded.split(rows), images.split(rows), strict=True):
            part.copy_(to_eight_bits(exact, self.rounded))
        return rounded

    def with_rows(self, rows: Tensor, shape: Shape) -> Piece:
        """Only some of its images. A compact form shares its codes between them, so those become pixels."""
        if FORMS[self.form].compact:
            return Piece("pixels", {"images": self.images(shape)[rows]})
        code = self.codes["images"]
        own = replace(code, columns=code.columns[:, rows]) if isinstance(code, Coded) else code[rows]
        return replace(self, codes={"images": own})

    def content(self) -> dict[str, Any]:
        codes = {name: code.content() if isinstance(code, Coded) else code for name, code in self.codes.items()}
        return {"form": self.form, "codes": codes, "rounded": self.rounded}

    @staticmethod
    def stored(content: Mapping[str, Any]) -> Piece:
        codes = {name: one if isinstance(one, Tensor) else Coded.stored(one) for name, one in content["codes"].items()}
        return Piece(content["form"], codes, content["rounded"] and tuple(content["rounded"]))


@dataclass(frozen=True)
class Storage:
    pieces: Sequence[Piece]
    order: Tensor | None = None  # Of merged pieces' images.

    @staticmethod
    def of_pixels(images: Tensor) -> Storage:
        return Storage([Piece("pixels", {"images": images})])

    @property
    def stored_values(self) -> int:
        return sum(math.prod(code.shape) for piece in self.pieces for code in piece.codes.values())

    def images(self, shape: Shape) -> Tensor:
        images = [piece.images(shape) for piece in self.pieces]
        return images[0] if self.order is None else torch.cat(images)[self.order]

    def without_unused(self, shape: Shape) -> Storage:
        """The same images, without the codes of those that `order` leaves out."""
        assert self.order is not None
        (used, order), pieces, first = self.order.unique(return_inverse=True), [], 0
        for piece in self.pieces:
            count = len(piece.images(shape))
            if len(rows := used[(first <= used) & (used < first + count)] - first):
                pieces.append(piece if len(rows) == count else piece.with_rows(rows, shape))
            first += count
        return Storage(pieces, order)

    def content(self) -> dict[str, Any]:
        if self.order is None:
            return self.pieces[0].content()
        return {"pieces": [piece.content() for piece in self.pieces], "order": self.order}

    @staticmethod
    def stored(content: Mapping[str, Any]) -> Storage:
        if "pieces" not in content:
            return Storage([Piece.stored(content)])
        return Storage([Piece.stored(piece) for piece in content["pieces"]], content["order"])

    @staticmethod
    def joined(parts: Sequence[tuple[Storage, int]], order: Tensor) -> Storage:
        """Each part comes with its count of images, and `order` arranges those of all the parts in turn."""
        places, start = [], 0
        for storage, count in parts:
            places.append(start + (torch.arange(count) if storage.order is None else storage.order))
            start += count
        return Storage([piece for storage, _ in parts for piece in storage.pieces], torch.cat(places)[order])
