"""`predict`."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from boildown.api.results import Prediction, Predictions, shown
from boildown.core.display import public
from boildown.core.files import PathLike, claim_output, write_text

if TYPE_CHECKING:
    from boildown.core.task import NetworkFactory
    from boildown.sets.distilled import DistilledSet


@public
def predict(
    set: DistilledSet | PathLike,
    files: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    network: str | NetworkFactory | None = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> Predictions:
    """Train a network on a set, and give the likeliest class of each image file, with its probability.

    A built-in network is kept in the cache, so later calls with the same set do not train again.

    Args:
        files: Image files, or folders to search for them.
        output: A CSV file for the answers.
    """
    path = None if output is None else claim_output(output, overwrite, ".csv")

    from boildown.data.loose import image_files
    from boildown.sets.distilled import as_set
    from boildown.sets.fitted import fitted

    found = image_files([files] if isinstance(files, str | os.PathLike) else files)
    model = fitted(as_set(set), network, seed, device)
    rows: list[Prediction] = [
        {"file": str(file), "class": model.classes[row.argmax()], "probability": float(row.max())}
        for file, row in zip(found, model.predict_proba(found), strict=True)
    ]
    if path:
        cells = [(_as_text(row["file"]), _as_text(row["class"]), f"{row['probability']:.4f}") for row in rows]
        csv.writer(table := io.StringIO()).writerows([("file", "class", "probability"), *cells])
        write_text(path, table.getvalue(), "utf-8-sig")  # Excel needs the mark.
    return shown(Predictions, {"path": path and str(path), "predictions": rows})


def _as_text(name: str) -> str:
    """A spreadsheet would take these for formulas."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
