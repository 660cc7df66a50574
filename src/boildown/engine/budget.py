"""A budget in bytes: how many images it buys, and what it leaves for them."""

import json
import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from boildown.core.contracts import Form, MethodSettings
from boildown.core.errors import InputError
from boildown.core.task import Task
from boildown.engine.memory import all_classes, is_remade
from boildown.engine.quantiser import Quantiser
from boildown.sets.distilled import DistilledSet

# Allowances for what a file holds beside the rounded codes. The images get whatever of them is not used.
_HEADER_BYTES, _CLASS_BYTES, _LABEL_BITS, _TABLE_BITS = 1900, 8, 5, 1.2
_SOFT_LABEL_BITS = 14
# The bits for each value that did best for images of this many values, with this many bytes for each class.
_USUAL_BITS, _USUAL_VALUES, _USUAL_BYTES = 0.5, 3072, 3600
_COMPACT_BITS = 4  # A factor on the usual bits. A compact form has already dropped the values that round to 0.
_LEAST_BITS = 0.5  # The smallest factor on the usual bits. Fewer would leave an image little but its colour.
_FLOOR_BITS = 0.4  # However large the images. Far fewer would make a file unpack to more than loading allows.
_SECONDS_PER_PIXEL = 0.25 / 1024  # For each pixel of the set. Shorter runs do better with fewer, finer images.
_MOST_EXAMPLES, _ENOUGH_BITS = 2000, 4  # A step uses no more, so past those, bytes first buy this precision.
_LEAST_SHRINK = 4  # Training images for each one of the budget.
_FEW_IMAGES = 256  # Assumed where the count is private.
_MOST_TRIED_IPC = 100
_ATTEMPTS, _MARGIN_BYTES = 12, 24


@dataclass(frozen=True)
class Budget:
    total: int  # Bytes of the whole file.
    ipc: int
    bits: float  # For each stored value, as asked for or as chosen.
    for_codes: float  # Bytes that are expected to be left for them.

    @staticmethod
    def of(
        total: int,
        task: Task,
        names: list[str],
        earlier: DistilledSet | None,
        form: type[Form],
        preset: str,
        overrides: Mapping[str, Any],
        seconds: float | None,
        images: int | None,
        soft_labels: bool,
    ) -> Budget:
        """It depends on sizes and options alone, and so is the same for a resumed run. `task.ipc` is ignored.

        `images` counts the training images, unless that is private.
        """
        classes = len(all_classes(names, earlier))
        remembered = round(earlier.file_size() * float((~is_remade(earlier, names)).double().mean())) if earlier else 0
        fixed = _fixed_bytes(task, names, classes, images or _FEW_IMAGES) + remembered
        learned = not task.protocol.hard_labels and task.classes <= task.values
        labels = classes * (_SOFT_LABEL_BITS if soft_labels else _LABEL_BITS if learned else 0) / 8
        usual = max(_FLOOR_BITS, _USUAL_BITS * math.sqrt(_USUAL_VALUES / task.values))
        usual *= _COMPACT_BITS if form.compact else 1
        least = _least_ipc(task, form, preset, overrides)

        def bytes_per_ipc(precision: float) -> float:
            return task.classes * (labels + precision * task.values / 8)

        if total < (smallest := fixed + math.ceil(least * bytes_per_ipc(_LEAST_BITS * usual))):
            memory = f" beside the memory's {remembered:,}" if remembered else ""
            raise InputError(
                f"{total:,} bytes cannot hold a set of {task.classes:,} classes at this size{memory}. "
                f"The smallest budget that fits is --bytes {smallest}."
            )
        if "bits" in overrides:
            bits = MethodSettings(bits=overrides["bits"]).bits
        else:
            bits = usual * max(1, (total - fixed) / task.classes / _USUAL_BYTES) ** (1 / 3)
            if seconds and not form.compact:
                pixels = (total - fixed) / bytes_per_ipc(bits) * task.classes * math.prod(task.shape[1:])
                bits *= math.sqrt(max(1, pixels * _SECONDS_PER_PIXEL / seconds))
            bits = round(min(8.0, bits), 2)
        bought, finely = (round((total - fixed) / bytes_per_ipc(precision)) for precision in (bits, _ENOUGH_BITS))
        ipc = min(bought, max(_MOST_EXAMPLES // task.classes, finely))
        if images:
            ipc = min(ipc, images // _LEAST_SHRINK // task.classes)
        ipc = max(least, ipc)
        return Budget(total, ipc, bits, total - fixed - ipc * bytes_per_ipc(0))

    def filled(self, codes: Quantiser, package: Callable[[], DistilledSet], clean: Callable[[], None]) -> DistilledSet:
        """Give the codes all the bytes that the rest of the file leaves, and return the set.

        `clean` may change the quantised values. If that costs too many bytes, they are quantised and cleaned again.
        """
        world = codes.task.hardware.world
        spare = self.total - world.lead(package().file_size)
        for attempt in range(_ATTEMPTS):
            codes.fit(codes.packed_size() + spare - _MARGIN_BYTES * 3**attempt)
            clean()
            small = package()
            if (spare := self.total - world.lead(small.file_size)) >= 0:
                return small
        raise InputError(f"The set does not fit in {self.total:,} bytes. Give it --bytes {2 * (self.total - spare)}.")


def _fixed_bytes(task: Task, names: list[str], classes: int, images: int) -> int:
    """What a file takes however few its images. A whitened one has two tables: of gains, and of steps."""
    text = _HEADER_BYTES + _CLASS_BYTES * classes + len(zlib.compress(json.dumps(names).encode()))
    if not task.colour or task.protocol.whitening == "none":
        return text
    table_bits = _TABLE_BITS + 2 * math.log2(1 + 8 / math.sqrt(images))  # Few images give rough gains.
    return text + math.ceil(2 * table_bits * task.values / 8)


def _least_ipc(task: Task, form: type[Form], preset: str, overrides: Mapping[str, Any]) -> int:
    for ipc in count(1):
        settings = form.preset(preset, tried := replace(task, ipc=ipc))
        try:
            form.starts(settings.updated(settings.own(overrides)), tried)
            break
        except InputError:
            if ipc == _MOST_TRIED_IPC:
                raise
    return ipc
