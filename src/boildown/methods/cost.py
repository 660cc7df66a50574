"""How many steps a run takes when the user gives no length."""

from boildown.core.task import Task


def affordable_steps(task: Task, steps: int) -> int:
    """Scale the steps that suit 100 images of 32 px on bf16 hardware, so that no default run takes hours."""
    on_cpu = task.hardware.device.type == "cpu"
    step_cost = task.values / task.shape[0] / 32**2 * (min(task.examples, 2000) + 200) / 300
    slowness = (1 if task.hardware.bf16 or not on_cpu else 1.5) * max(1, step_cost / (4 if on_cpu else 100))
    return max(steps // 8, round(steps / slowness))
