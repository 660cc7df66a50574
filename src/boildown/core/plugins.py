"""Load the user's own code when, and only when, they name it in an argument."""

import importlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from boildown.core.errors import InputError


def import_object(spec: str) -> Any:
    """Return the object named by `package.module:name` or `file.py:name`."""
    where, _, name = spec.rpartition(":")
    file = Path(where if where.endswith(".py") else f"{where}.py")
    try:
        if file.is_file() and (found := importlib.util.spec_from_file_location(f"_own_{file.stem}", file)):
            module = sys.modules[found.name] = importlib.util.module_from_spec(found)
            found.loader.exec_module(module)  # type: ignore[union-attr]
        else:
            module = importlib.import_module(where)
        return getattr(module, name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(f"Cannot load {spec!r}: {error}. Give module:name or file.py:name.") from error
