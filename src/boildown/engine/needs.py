"""The memory and disk that a run will need, worked out before it takes them."""

import shutil
from pathlib import Path
from typing import NamedTuple

from boildown.core.contracts import Method, MethodSettings
from boildown.core.errors import InputError
from boildown.core.hardware import Hardware
from boildown.core.task import Task
from boildown.engine.checkpoint import path_for
from boildown.networks.network import Network
from boildown.training.statistics import zca_applies

_RUNTIME_BYTES = 450 << 20  # Python, torch and what the allocator keeps.
_HEADER_BYTES = 2000
_MODEL_BYTES, _PASS_BYTES = 700 << 20, 60 << 20  # Of the default pretrained models, and of one picture in them.
_SMALL_MODEL_BYTES = 1 << 20
_MOST_KEPT_BYTES = 640 << 20
_STEPS_PER_SECOND = 8  # Roughly, on a CPU, with images small enough for ZCA.


class Needs(NamedTuple):
    peak: int  # Bytes of memory.
    file: int
    checkpoint: int

    @property
    def disk(self) -> int:
        """At its fullest. A checkpoint is written before the last one goes."""
        return self.checkpoint + max(self.file, self.checkpoint)

    def require(self, hardware: Hardware, output: Path | None) -> None:
        """Refuse a run that the machine has no room for."""
        if self.peak > (memory := hardware.total_bytes()):
            raise InputError(
                f"This run needs about {self.peak / 1e9:.1f} GB of memory, and {hardware.device} has "
                f"{memory / 1e9:.1f}. Lower --ipc or --size, or the setting max_examples."
            )
        if output is None:
            return
        free = shutil.disk_usage(output.parent).free
        if self.disk > free + (self.checkpoint if path_for(output).exists() else 0):
            raise InputError(
                f"The set and its checkpoints need about {self.disk / 1e6:,.1f} MB, and {output.parent} has "
                f"{free / 1e6:,.1f} free. Free some space, or choose another output."
            )


def whitened_bytes(task: Task, method: Method, steps: float, seconds: float | None) -> int:
    """What keeping the whitened training images takes, or 0 if it would not pay. ZCA is a third of a CPU's step."""
    hardware = task.hardware
    if hardware.device.type != "cpu" or not zca_applies(task.protocol.whitening, task.shape):
        return 0
    steps = steps if seconds is None else _STEPS_PER_SECOND * seconds
    drawn = steps * sum(group.images for group in method.groups) / hardware.world.size
    size = sum(task.counts) * task.values * hardware.dtype.itemsize
    return size if drawn > sum(task.counts) and size <= _MOST_KEPT_BYTES else 0


def for_selecting(task: Task) -> Needs:
    stored = 4 * task.examples * task.values
    return Needs(_RUNTIME_BYTES + 3 * stored + 12 * max(task.counts) * min(task.values, 2048), stored, 0)


def for_distilling(task: Task, settings: MethodSettings, method: Method, remembered: int, whitened: int) -> Needs:
    """Count the large arrays. The small factors are the copies of each that a step holds at once.

    `remembered` is a memory's images, and `whitened` the bytes of real images that are kept.
    """
    stored = 4 * task.examples * (task.values + (task.outputs if settings.label_lr else 0))
    networks = [module for module in method.modules() if isinstance(module, Network)]
    decoded = task.start_images
    examples = min(decoded, max(settings.max_examples, task.classes) if settings.max_examples else decoded)
    step = method.footprint(examples + min(examples, remembered))
    used, features = step.rows, sum(n.head.in_features for n in networks[: step.networks]) or task.values
    real = min(max(group.images for group in method.groups), sum(task.counts))
    state = sum(tensor.nbytes for tensor in (*method.parameters(), *method.buffers()))
    memory = _RUNTIME_BYTES + state + step.kept_bytes + 4 * stored + 4 * decoded * (6 * task.values + 3 * task.outputs)
    memory += whitened + 4 * (real + used) * (3 * task.values + 2 * features)
    memory += max((network.working_bytes(used, task.hardware.device.type == "cpu") for network in networks), default=0)
    if method.fits_kernel:
        side = used if step.whole_kernel else min(used, features)
        memory += 8 * (4 * side**2 + 3 * used * features + 3 * (used + features) * task.outputs)
    return Needs(memory, stored // 4 + _HEADER_BYTES, state + 3 * stored)


def for_painting(task: Task, at_once: int) -> Needs:
    """Finished pictures take a byte a value, until the set is made of them."""
    values, canvas = task.examples * task.values, 24 * at_once * task.values
    return Needs(_RUNTIME_BYTES + _MODEL_BYTES + at_once * _PASS_BYTES + canvas + 33 * values, values, values + canvas)


def for_crowds(task: Task, at_once: int) -> Needs:
    """A picture on the canvas has its crowd beside it, and a small network's maps."""
    values, canvas = task.examples * task.values, 24 * at_once * task.values
    return Needs(_RUNTIME_BYTES + 12 * canvas + 33 * values, values, values + canvas + _SMALL_MODEL_BYTES)
