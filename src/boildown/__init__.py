"""Make a labelled image dataset smaller, and learn what that costs in accuracy."""

from importlib import import_module
from typing import TYPE_CHECKING

from boildown.api import results
from boildown.api.auditing import audit
from boildown.api.choosing import choices
from boildown.api.comparing import compare
from boildown.api.continuing import continual
from boildown.api.converting import convert
from boildown.api.distilling import distill
from boildown.api.evaluating import evaluate
from boildown.api.predicting import predict
from boildown.api.pruning import prune
from boildown.api.reading import inspect, load, read
from boildown.api.reporting import report
from boildown.api.selecting import select
from boildown.api.sharing import export, merge
from boildown.core.display import quiet
from boildown.core.errors import InputError
from boildown.core.progress import watch
from boildown.core.world import together

if TYPE_CHECKING:
    from boildown.data.dataset import Data
    from boildown.sets.distilled import DistilledSet
    from boildown.training.classifier import Classifier
else:
    _CLASSES = {"Classifier": "training.classifier", "Data": "data.dataset", "DistilledSet": "sets.distilled"}

    def __getattr__(name: str) -> type:
        """The classes need torch, which `boildown --help` should not wait for."""
        if name not in _CLASSES:
            raise AttributeError(f"module 'boildown' has no attribute {name!r}")
        return getattr(import_module(f"boildown.{_CLASSES[name]}"), name)


__version__ = "0.2.0"
__all__ = [
    "Classifier",
    "Data",
    "DistilledSet",
    "InputError",
    "audit",
    "choices",
    "compare",
    "continual",
    "convert",
    "distill",
    "evaluate",
    "export",
    "inspect",
    "load",
    "merge",
    "predict",
    "prune",
    "quiet",
    "read",
    "report",
    "results",
    "select",
    "together",
    "watch",
]
