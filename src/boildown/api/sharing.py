"""`export` and `merge`."""

import logging
import os
from dataclasses import replace
lazy from collections.abc import Sequence

from boildown.api import results
from boildown.api.options import parse_time
from boildown.core.display import public
from boildown.core.errors import InputError, require_whole
from boildown.core.files import PathLike, claim_output
from boildown.core.guarantee import REAL_IMAGES
lazy from boildown.api.resizing import resized
lazy from boildown.networks.catalogue import resolve_network
lazy from boildown.sets import exports
lazy from boildown.sets.distilled import DistilledSet, as_set
lazy from boildown.sets.merging import merge_sets, warn_of_losses

log = logging.getLogger(__name__)
_OTHER_FORMATS = (".safetensors", ".zip", ".tar", ".gz", ".csv", ".npy", ".pt", ".pth", ".png", ".json", ".h5", ".txt")


@public
def export(set: DistilledSet | PathLike, out: PathLike, *, overwrite: bool = False) -> results.Exported:
    """Write a set as `x.npz`, as `x.parquet` with a dataset card, or as a folder of class folders.

    Returns the path, and under "dropped" what that format could not hold.
    """
    small, path = as_set(set), claim_output(out, overwrite)
    suffix, extra = "" if path.is_dir() else path.suffix.lower(), {}
    if suffix == ".npz":
        dropped = exports.write_npz(small, path)
    elif suffix == ".parquet":
        extra["card"] = str(claim_output(exports.card_path(path), overwrite))
        dropped = exports.write_parquet(small, path)
    elif suffix in _OTHER_FORMATS or path.is_file():
        raise InputError(f"Cannot export to {path}. Name a file ending in .npz or .parquet, or a new folder.")
    else:
        dropped = exports.write_folders(small, path)
    if small.real:
        log.warning("%s", REAL_IMAGES)
    return results.shown(results.Exported, {"path": str(path), "examples": len(small), "dropped": dropped, **extra})


@public
def merge(
    *sets: DistilledSet | PathLike | Sequence[DistilledSet | PathLike],
    output: PathLike | None = None,
    ipc: int | None = None,
    time: float | str | None = None,
    steps: int | None = None,
    network: str | None = None,
    disjoint: bool = False,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> DistilledSet:
    """Join sets of one shape and scale, matching classes by name. They may be given one by one or as a list.

    Args:
        ipc: End with this many images for each class, in which the sets count by the real images behind them. One
            set is then enough.
        time: For making those images, as is `steps`.
        network: Pictures that were painted with a model's folder need it again, as hf:FOLDER.
        disjoint: Declare that no person is behind two of these private sets. The result then has their largest epsilon.
    """
    given = [one for item in sets for one in ([item] if isinstance(item, DistilledSet | str | os.PathLike) else item)]
    if len(given) < (2 if ipc is None else 1):
        raise InputError(f"merge needs at least two sets, or one and --ipc, but got {len(given)}. Name another.")
    if ipc is None and (time, steps, network) != (None, None, None):
        raise InputError(
            "Without --ipc no image changes, so merge has no use for --time, --steps or --network. Add --ipc."
        )
    ipc, seconds = None if ipc is None else require_whole("ipc", ipc, 1), parse_time(time)
    path = None if output is None else claim_output(output, overwrite, ".safetensors")
    merged = merge_sets(parts := [as_set(one) for one in given], disjoint=disjoint)
    if disjoint and merged.privacy is None:
        raise InputError("--disjoint is for sets that are all private, with one unit. Leave it out.")
    warn_of_losses(merged, parts)
    if ipc is not None:
        name, factories = (None, {}) if network is None else resolve_network(network)
        if name not in (None, made_for := merged.protocol.recipe.network):
            raise InputError(f"The first set was made for {made_for}, and a set has one network. Leave --network out.")
        seed = require_whole("seed", seed, 0)
        small = resized(parts, ipc, steps, factories, seconds=seconds, seed=seed, device=device)
        merged = replace(small, privacy=merged.privacy)
    if path:
        merged.save(path)
    return merged
