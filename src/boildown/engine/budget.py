"""A budget in bytes: how many images it buys, and what it leaves for them."""

import json
import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any

from boildown.core.contracts import Form, MethodSettings
from boildown.core.errors import InputError
from boildown.core.task import Task
from boildown.engine.memory import all_classes
from boildown.forms.rounded import Rounded
from boildown.sets.distilled import DistilledSet
from boildown.sets.merging import merge_sets

# Allowances for what a file holds beside the rounded codes. The images get whatever of them is not used.
_HEADER_BYTES, _CLASS_BYTES, _LABEL_BITS, _TABLE_BITS = 1800, 4, 5, 1.2
_SPARE_BYTES, _SPARE_CLASS_BYTES = 96, 4  # A private run adds its guarantee and its hold-out to the finished set.
# The bits for each value that did best for images of this many values, with this many bytes for each class.
_USUAL_BITS, _USUAL_VALUES, _USUAL_BYTES = 0.5, 3072, 3600
_COMPACT_BITS = 4  # A factor on the usual bits. A compact form has already dropped the values that round to 0.
_LEAST_BITS = 0.5  # The smallest factor on the usual bits. Fewer would leave an image little but its colour.
_FLOOR_BITS = 0.4  # However large the images. Far fewer would make a file unpack to more than loading allows.
_SECONDS_PER_PIXEL = 0.25 / 1024  # For each pixel of the set. Shorter runs do better with fewer, finer images.
_MOST_EXAMPLES, _ENOUGH_BITS = 2000, 4  # A step uses no more, so past those, bytes first buy this precision.
_LEAST_SHRINK = 4  # Training images for each one of the budget.
_MOST_TRIED_IPC = 100
_ATTEMPTS, _MARGIN_BYTES = 12, 24


@dataclass(frozen=True)
class Budget:
    total: int  # Bytes of the whole file.
    earlier: DistilledSet | None  # A memory, which shares that file.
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
    ) -> "Budget":
        """It depends on sizes and options alone, and so is the same for a resumed run. `task.ipc` is ignored."""
        classes = len(all_classes(names, earlier))
        fixed = _fixed_bytes(task, names, classes) + (earlier.file_size() if earlier else 0)
        labels = 0 if task.protocol.hard_labels or task.classes > task.values else _LABEL_BITS * classes / 8
        usual = max(_FLOOR_BITS, _USUAL_BITS * math.sqrt(_USUAL_VALUES / task.values))
        usual *= _COMPACT_BITS if form.compact else 1
        least = _least_ipc(task, form, preset, overrides)

        def bytes_per_ipc(precision: float) -> float:
            return task.classes * (labels + precision * task.values / 8)

        if total < (smallest := fixed + math.ceil(least * bytes_per_ipc(_LEAST_BITS * usual))):
            memory = f" beside the memory's {earlier.file_size():,}" if earlier else ""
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
        ipc = min(
            bought, max(_MOST_EXAMPLES // task.classes, finely), sum(task.counts) // _LEAST_SHRINK // task.classes
        )
        ipc = max(least, ipc)
        return Budget(total, earlier, ipc, bits, total - fixed - ipc * bytes_per_ipc(0))

    def filled(
        self, form: Rounded, package: Callable[[], DistilledSet], clean: Callable[[], None] = lambda: None
    ) -> DistilledSet:
        """Give the codes all the bytes that the rest of the file leaves, and return the set.

        `clean` may change the rounded values. If that costs too many bytes, they are rounded and cleaned again.
        """
        world = form.task.hardware.world
        spare = world.lead(partial(self._spare, package()))
        for attempt in range(_ATTEMPTS):
            form.fit(form.packed_size() + spare - _MARGIN_BYTES * 3**attempt)
            clean()
            if (spare := world.lead(partial(self._spare, small := package()))) >= 0:
                return small
        raise InputError(f"The set does not fit in {self.total:,} bytes. Give it --bytes {2 * (self.total - spare)}.")

    def _spare(self, small: DistilledSet) -> int:
        whole = merge_sets([self.earlier, small]) if self.earlier else small
        return self.total - _SPARE_BYTES - _SPARE_CLASS_BYTES * len(whole.classes) - whole.file_size()


def _fixed_bytes(task: Task, names: list[str], classes: int) -> int:
    """What a file takes however few its images. A whitened one has two tables: of gains, and of steps."""
    tables = 2 * (task.colour and task.protocol.whitening != "none")
    table_bits = _TABLE_BITS + 2 * math.log2(1 + 8 / math.sqrt(sum(task.counts)))  # Few images give rough gains.
    text = _HEADER_BYTES + _SPARE_BYTES + len(zlib.compress(json.dumps(names).encode()))
    return text + (_CLASS_BYTES + _SPARE_CLASS_BYTES) * classes + math.ceil(tables * table_bits * task.values / 8)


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
