"""Distil a labelled image dataset into a tiny synthetic one that trains a network nearly as well."""

from boildown.api.auditing import audit
from boildown.api.comparing import compare
from boildown.api.continuing import continual
from boildown.api.converting import convert
from boildown.api.distilling import distill
from boildown.api.evaluating import evaluate
from boildown.api.reading import inspect, load, read
from boildown.api.reporting import report
from boildown.api.selecting import select
from boildown.api.sharing import export, merge
from boildown.core.errors import InputError
from boildown.core.progress import watch
from boildown.core.world import together

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "audit",
    "compare",
    "continual",
    "convert",
    "distill",
    "evaluate",
    "export",
    "inspect",
    "load",
    "merge",
    "read",
    "report",
    "select",
    "together",
    "watch",
]
