"""Settings that suit one method beside one other choice. Neither needs to know of the other."""

from typing import Any, NamedTuple

from boildown.core.task import Task
from boildown.engine.plan import Choices

_SELF_SUFFICIENT_CLASSES = 10  # A stage of this many learns general images alone.
# Coarsely quantised values must move far before their rounding changes.
_FREPO_IN_BYTES = {"image_lr": 0.05, "label_lr": 0.015, "class_means": 1.0, "leniency": 0.0, "real_batch": 512}
_FREPO_IN_BYTES |= {"flip": False, "augment_share": 0.8, "pool_size": 2, "lifetime": 200, "pool_batch": 64}
# Cross-entropy would chase the hard cases, which a surrogate invents.
_FREPO_IN_PRIVATE = {"platt": False, "real_batch": 512}


class Changes(NamedTuple):
    method: dict[str, Any]
    form: dict[str, Any]


def paired_changes(method: str, choices: Choices, task: Task) -> Changes:
    """The changes to the method's preset, and those to the form's."""
    if choices.preset == "fast":
        return Changes(_for_frepo(choices, task) if method == "frepo" else {}, {})
    student_batch = task.classes * max(1, task.ipc - 1)
    papers = {
        ("mtt", "haba"): Changes(
            {"steps": 15_000, "image_lr": 100.0, "momentum": 0.95, "student_batch": student_batch}, {}
        ),
        ("rfad", "pixels"): Changes({}, {"mixing_lr": 5e-5}),
    }
    return papers.get((method, choices.form), Changes({}, {}))


def _for_frepo(choices: Choices, task: Task) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    learned, protocol = not task.protocol.hard_labels, task.protocol
    if learned and task.colour and choices.private:
        changes |= _FREPO_IN_PRIVATE
    if learned and task.colour and choices.bytes and choices.form == "pixels" and not protocol.recipe.steps_by_size:
        changes |= _FREPO_IN_BYTES
    if choices.growing:
        changes["joint"] = task.classes < _SELF_SUFFICIENT_CLASSES
        if learned:  # Images must also look like their class, and the label scales of separate stages would not agree.
            changes |= {"class_means": 1.0, "label_lr": 0.0}
    return changes
