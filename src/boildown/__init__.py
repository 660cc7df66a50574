"""Distil a labelled image dataset into a tiny synthetic one that trains a network nearly as well."""

from boildown.api.comparing import compare
from boildown.api.converting import convert
from boildown.api.distilling import distill
from boildown.api.evaluating import evaluate
from boildown.api.reading import inspect, load, read
from boildown.api.reporting import report
from boildown.api.selecting import select
from boildown.api.sharing import export, merge
from boildown.core.errors import InputError
from boildown.core.progress import watch

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "compare",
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
    "watch",
]
