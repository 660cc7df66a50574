"""Settings that a paper gives for one method with one form. Neither needs to know of the other."""

from typing import Any

from boildown.core.task import Task


def paper_pairing(method: str, form: str, task: Task) -> tuple[dict[str, Any], dict[str, Any]]:
    """The changes to the method's `paper` preset, and those to the form's."""
    student_batch = task.classes * max(1, task.ipc - 1)
    pairings: dict[tuple[str, str], tuple[dict[str, Any], dict[str, Any]]] = {
        ("mtt", "haba"): ({"steps": 15_000, "image_lr": 100.0, "momentum": 0.95, "student_batch": student_batch}, {}),
        ("rfad", "pixels"): ({}, {"mixing_lr": 5e-5}),
    }
    return pairings.get((method, form), ({}, {}))
