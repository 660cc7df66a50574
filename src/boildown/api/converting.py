"""`convert`."""

from pathlib import Path
from typing import Any

from boildown.api.reading import read
from boildown.core.display import public
from boildown.core.errors import InputError, require_whole
from boildown.core.files import PathLike, claim_output
from boildown.data.options import ClassesOption, cropped, described, parse_classes
lazy from boildown.sets.distilled import DistilledSet
lazy from boildown.sets.imports import Imported


@public
def convert(
    file: PathLike,
    data: Any,
    output: PathLike | None = None,
    *,
    classes: ClassesOption = None,
    zca: bool | None = None,
    lr: float | None = None,
    experiment: int = 0,
    test: Any = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    overwrite: bool = False,
) -> DistilledSet:
    """Import a set that DatasetCondensation, mtt-distillation or RFAD wrote.

    Args:
        data: What it was distilled from. The files hold neither class names nor their preprocessing.
        classes: The data's class names in the order that the file numbers them, as a list or with commas between.
        zca: Whether an mtt-distillation run whitened. Needed only when its folder does not show that.
        lr: The learning rate that MTT learned, which its files leave out.
        experiment: Which of a DatasetCondensation file's repeats to take.
    """
    path = None if output is None else claim_output(output, overwrite, ".safetensors")
    if lr is not None and not lr > 0:
        raise InputError(f"lr must be positive, not {lr!r}.")
    found = Imported.read(Path(file).expanduser(), zca, require_whole("experiment", experiment, 0))
    data = cropped(described(data, label_column, group_column, split_column))  # As those repositories read it.
    source = read(data, size=(found.images.shape[2], found.images.shape[3]), test=test)
    if source.corpus.thresholds is not None:
        raise InputError(
            "The data has no test split, and the file may have been made from all of it. Pass --test DATA."
        )
    small = found.as_set(source, lr, parse_classes(classes))
    if path:
        small.save(path)
    return small
