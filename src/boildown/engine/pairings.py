"""Settings that suit one method beside one other choice. Neither needs to know of the other."""

from typing import Any

from boildown.core.contracts import MethodSettings
from boildown.core.task import Task
from boildown.engine.plan import Choices
from boildown.methods.frepo_presets import FRePoSettings

_SELF_SUFFICIENT_CLASSES = 10  # A stage of this many learns general images alone.
# Coarsely quantised values must move far before their rounding changes.
_FREPO_IN_BYTES = {"image_lr": 0.05, "label_lr": 0.015, "class_means": 1.0, "leniency": 0.0, "real_batch": 512}
_FREPO_IN_BYTES |= {"flip": False, "augment_share": 0.8, "pool_size": 2, "lifetime": 200, "pool_batch": 64}
# Cross-entropy would chase the hard cases, which a surrogate invents.
_FREPO_IN_PRIVATE = {"platt": False, "real_batch": 512}
# A close fit to a few classes says little against later ones.
_FEW_CLASSES = {"image_lr": 0.03, "label_lr": 0.0, "decay": 0.0, "ridge": 0.01, "leniency": 0.0, "coarse_heads": 0.0}
_FEW_CLASSES |= {"flip": False, "keep_plain": False, "augment_share": 1.0}
_FEW_CLASSES |= {"lifetime": 100, "pool_every": 2, "pool_batch": 100}
_FEW_IN_COLOUR = {"image_lr": 0.022, "lifetime": 60, "pool_every": 3}


def paired_with_form(method: str, choices: Choices) -> dict[str, Any]:
    """The changes to the form's preset."""
    return {"mixing_lr": 5e-5} if (choices.preset, method, choices.form) == ("paper", "rfad", "pixels") else {}


def paired_with_method(method: str, preset: MethodSettings, choices: Choices, task: Task) -> dict[str, Any]:
    """The changes to the method's `preset`."""
    if (choices.preset, method, choices.form) == ("paper", "mtt", "haba"):
        student_batch = task.classes * max(1, task.ipc - 1)
        return {"steps": 15_000, "image_lr": 100.0, "momentum": 0.95, "student_batch": student_batch}
    return _for_frepo(preset, choices, task) if choices.preset == "fast" and isinstance(preset, FRePoSettings) else {}


def _for_frepo(recipe: FRePoSettings, choices: Choices, task: Task) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    learned, protocol = not task.protocol.hard_labels, task.protocol
    if not learned:  # A pool of the network that will train makes a worse set, even for that network.
        changes["network"] = recipe.network
    if learned and task.colour and choices.private:
        changes |= _FREPO_IN_PRIVATE
    if learned and task.colour and choices.bytes and choices.form == "pixels" and not protocol.recipe.steps_by_size:
        changes |= _FREPO_IN_BYTES
    if choices.growing:
        changes |= _for_growing(recipe, task)
    if choices.starts_finished:
        changes["steps"] = changes.get("steps", recipe.steps) // 2
    return changes


def _for_growing(recipe: FRePoSettings, task: Task) -> dict[str, Any]:
    """Images must also look like their class, and the label scales of separate stages would not agree."""
    learned = not task.protocol.hard_labels
    if task.classes >= _SELF_SUFFICIENT_CLASSES:
        return {"joint": False} | ({"class_means": 1.0, "label_lr": 0.0} if learned else {})
    steps = recipe.steps * min(task.examples + 30, 200) // 200  # So few classes are soon told apart.
    changes = {"steps": steps, "real_batch": min(32 * task.classes, recipe.real_batch), "platt": False}
    if not learned:
        return changes
    return changes | _FEW_CLASSES | (_FEW_IN_COLOUR if task.colour else {}) | {"anchor": min(1, 2 / task.classes)}
