"""Make a labelled image dataset smaller, and learn what that costs in accuracy."""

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
from boildown.core.version import VERSION
from boildown.core.world import together
lazy from boildown.data.dataset import Data
lazy from boildown.sets.distilled import DistilledSet
lazy from boildown.training.classifier import Classifier

__version__ = VERSION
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
