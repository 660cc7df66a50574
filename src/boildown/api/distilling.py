"""`distill`."""

from __future__ import annotations

import logging
from contextlib import ExitStack
from time import monotonic
from typing import TYPE_CHECKING, Any

from boildown.api.options import Overrides, gather_overrides, parse_time
from boildown.core.errors import require_whole
from boildown.core.files import PathLike, claim_output

if TYPE_CHECKING:
    from boildown.core.contracts import Method
    from boildown.core.task import NetworkFactory
    from boildown.data.sizes import SizeOption
    from boildown.sets.distilled import DistilledSet

log = logging.getLogger(__name__)


def distill(
    data: Any,
    output: PathLike | None = None,
    *,
    ipc: int = 10,
    time: float | str | None = None,
    steps: int | None = None,
    method: str | type[Method] = "frepo",
    form: str = "pixels",
    init: str | None = None,
    sampler: str | None = None,
    boost: bool = False,
    preset: str = "fast",
    network: str | NetworkFactory | None = None,
    size: SizeOption = None,
    test: Any = None,
    seed: int = 0,
    device: str = "auto",
    config: PathLike | None = None,
    set: Overrides = None,
    check: bool = True,
    tensorboard: PathLike | None = None,
    overwrite: bool = False,
) -> DistilledSet:
    """Distil a dataset into a tiny one. The result's `summary` holds what the command prints.

    Args:
        data: A path, a known name, the result of `read`, a torch Dataset or an (images, labels) pair.
        output: Where to save the set and its grid. With it, an interrupted run resumes.
        ipc: The storage budget, in images for each class.
        time: Seconds, or text such as "5m", for everything up to the saved file.
        steps: A fixed length instead, which makes the run repeatable.
        set: Settings of the method and form, as a dict or as "KEY=VALUE" strings. They override `config`.
        check: End by scoring the set beside a random subset of the same size.
        tensorboard: A folder for TensorBoard's loss curve.
    """
    started = monotonic()
    ipc, seed, seconds = require_whole("ipc", ipc, 1), require_whole("seed", seed, 0), parse_time(time)
    overrides = gather_overrides(config, set, steps=steps, init=init, sampler=sampler, network=network)
    path = None if output is None else claim_output(output, overwrite, ".safetensors")

    from boildown.api.checking import check_outcome
    from boildown.api.planning import Request
    from boildown.api.reading import read
    from boildown.api.reporting import remember_pace
    from boildown.data.dataset import Data, Split
    from boildown.data.sizes import parse_size
    from boildown.engine import checkpoint
    from boildown.engine.run import run
    from boildown.pages.curves import to_tensorboard
    from boildown.sets.grid import write_grid

    parse_size(size)
    request = Request.of(ipc, seconds, method, form, preset, boost, overrides, seed, device)
    with ExitStack() as stack:
        if path:
            stack.enter_context(checkpoint.sole_writer(path))
        if tensorboard is not None:
            stack.enter_context(to_tensorboard(tensorboard))
        source = read(data, size=size, test=test)
        log.info("Read %s.", source.describe())
        outcome = run(request.plan(source), source, started, path)
        small = outcome.small
        if path:
            small.save(path, overwrite=overwrite)
            checkpoint.path_for(path).unlink(missing_ok=True)
    if small.indices is not None and not isinstance(data, Data):  # Count in the caller's rows, before the hold-out.
        rows = source.train.part.rows[small.indices.numpy()]
        small.indices = small.indices.new_tensor(data.part.rows.searchsorted(rows) if isinstance(data, Split) else rows)
    small.summary = {
        "path": path and str(path),
        "steps": outcome.steps,
        "seconds": monotonic() - started,
        "seconds_per_step": outcome.seconds_per_step,
        "examples": len(small),
        "stored_values": small.stored_values,
        "near_copies_moved": outcome.copies_removed,
        "grid": path and str(write_grid(small.grid(), path)),
    }
    if outcome.seconds_per_step:
        remember_pace(small, outcome.seconds_per_step)
    if path:
        log.info("Saved %s.", path)
    small.summary["check"] = check_outcome(outcome, source, request.hardware, seed) if check else None
    return small
