"""Everything that a method of your own needs. See docs/own-method.md."""

from boildown.core.contracts import Method, MethodSettings
from boildown.core.recipe import Recipe, dc_recipe
from boildown.core.settings import setting
from boildown.core.task import Batch, Group, Loss, Task
from boildown.extend.contract import check_method
from boildown.ops.augment import draw_view
from boildown.ops.ridge import ridge_weights
from boildown.training.pool import ModelPool

__all__ = [
    "Batch",
    "Group",
    "Loss",
    "Method",
    "MethodSettings",
    "ModelPool",
    "Recipe",
    "Task",
    "check_method",
    "dc_recipe",
    "draw_view",
    "ridge_weights",
    "setting",
]
