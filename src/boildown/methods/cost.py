"""How many steps a run takes when the user gives no length."""

import math

from boildown.core.task import Task


def affordable_steps(task: Task, steps: int) -> int:
    """Scale the steps that suit 100 images of 32 px on bf16 hardware, so that no default run takes hours."""
    on_cpu = task.hardware.device.type == "cpu"
    step_cost = task.values / task.shape[0] / 32**2 * (min(task.examples, 2000) + 200) / 300
    slowness = (1 if task.hardware.bf16 or not on_cpu else 1.5) * max(1, step_cost / (4 if on_cpu else 100))
    return max(steps // 8, round(steps / slowness))


def painting_steps(task: Task, at_once: int) -> int:
    """The more pictures there are, the less each matters, and the fewer steps it gets."""
    on_cpu = task.hardware.device.type == "cpu"
    each = (90 if task.hardware.bf16 else 60) if on_cpu else 300
    return math.ceil(task.examples / at_once) * round(each * max(0.3, min(1, (10 / task.examples) ** (1 / 3))))
