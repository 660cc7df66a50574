"""`predict`."""

import os
from collections.abc import Sequence

from boildown.api.results import Prediction, Predictions, shown
from boildown.core.display import public
from boildown.core.files import PathLike, claim_output
from boildown.core.spreadsheet import write_csv
lazy from boildown.core.task import NetworkFactory
lazy from boildown.data.loose import image_files
lazy from boildown.sets.distilled import DistilledSet, as_set
lazy from boildown.sets.fitted import fitted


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

    found = image_files([files] if isinstance(files, str | os.PathLike) else files)
    small = as_set(set)
    small.reading.read(found[0])  # Images on another scale are refused before the wait.
    model = fitted(small, network, seed, device)
    rows: list[Prediction] = [
        {"file": str(file), "class": model.classes[row.argmax()], "probability": float(row.max())}
        for file, row in zip(found, model.predict_proba(found), strict=True)
    ]
    if path:
        cells = [(row["file"], row["class"], round(row["probability"], 4)) for row in rows]
        write_csv(path, [("file", "class", "probability"), *cells])
    return shown(Predictions, {"path": path and str(path), "predictions": rows})
