"""`distill`."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from boildown.api.notes import remember
from boildown.api.options import DEFAULT_IPC, Overrides, gather_overrides, parse_budget, parse_time
from boildown.api.results import DryRun, shown
from boildown.core.display import public
from boildown.core.errors import require_whole
from boildown.core.files import PathLike, claim_output
from boildown.core.guarantee import parse_guarantee
from boildown.core.summary import Check, Summary
from boildown.core.world import World
from boildown.data.options import ClassesOption, described

if TYPE_CHECKING:
    from boildown.core.contracts import Method
    from boildown.core.task import NetworkFactory
    from boildown.data.sizes import SizeOption
    from boildown.sets.distilled import DistilledSet

log = logging.getLogger(__name__)
_DELTA = 1e-5
Output = PathLike | Callable[[int], PathLike] | None


class _Options(TypedDict, total=False):
    """Those of `distill`, for its overloads."""

    ipc: int | None
    bytes: int | str | None
    epsilon: float | None
    delta: float
    time: float | str | None
    steps: int | None
    method: str | type[Method]
    form: str
    init: str | None
    sampler: str | None
    boost: bool
    preset: str
    protocol: str | None
    network: str | NetworkFactory | None
    size: SizeOption
    test: Any
    label_column: str | None
    group_column: str | None
    split_column: str | None
    classes: ClassesOption
    seed: int
    device: str
    config: PathLike | None
    set: Overrides
    memory: DistilledSet | PathLike | None
    growing: bool
    check: bool
    tensorboard: PathLike | None
    overwrite: bool


@overload
def distill(
    data: Any, output: Output = None, *, dry_run: Literal[False] = False, **options: Unpack[_Options]
) -> DistilledSet: ...
@overload
def distill(data: Any, output: Output = None, *, dry_run: Literal[True], **options: Unpack[_Options]) -> DryRun: ...
@overload
def distill(
    data: Any, output: Output = None, *, dry_run: bool, **options: Unpack[_Options]
) -> DistilledSet | DryRun: ...
@public
def distill(
    data: Any,
    output: Output = None,
    *,
    ipc: int | None = None,
    bytes: int | str | None = None,
    epsilon: float | None = None,
    delta: float = _DELTA,
    time: float | str | None = None,
    steps: int | None = None,
    method: str | type[Method] = "frepo",
    form: str = "pixels",
    init: str | None = None,
    sampler: str | None = None,
    boost: bool = False,
    preset: str = "fast",
    protocol: str | None = None,
    network: str | NetworkFactory | None = None,
    size: SizeOption = None,
    test: Any = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    classes: ClassesOption = None,
    seed: int = 0,
    device: str = "auto",
    config: PathLike | None = None,
    set: Overrides = None,
    memory: DistilledSet | PathLike | None = None,
    growing: bool = False,
    check: bool = True,
    dry_run: bool = False,
    tensorboard: PathLike | None = None,
    overwrite: bool = False,
) -> DistilledSet | DryRun:
    """Distil a dataset into a tiny one. Returns the set, whose `summary` holds what the command prints.

    Args:
        data: A path, a known name, the result of `read`, a torch Dataset or an (images, labels) pair.
        output: Where to save the set and its grid. With it, an interrupted run resumes. A function is given the
            `ipc`, and returns the path.
        ipc: The storage budget, in images for each class. By default 10, or a tenth of a typical class if that is less.
        bytes: A budget for the whole file instead, such as 40000 or "120kB".
        epsilon: Make the set (epsilon, delta)-differentially private. Every such run spends this much again.
        time: Seconds, or text such as "5m", for everything up to the saved file.
        steps: A fixed length instead, which makes the run repeatable.
        protocol: The training that the set is made for. By default `plain`, which is an ordinary loop on 8-bit files,
            or `pretrained` for photos larger than 128 px. Other methods than frepo, and the paper preset, default to
            their authors'.
        network: A network to make it for, in place of the protocol's own.
        set: Settings of the method and form, as a dict or as "KEY=VALUE" strings. They override `config`.
        memory: A set of earlier classes. The result holds those and the data's, and needs none of the old data.
        growing: Make a set that more classes will join. `memory` implies it.
        dry_run: Make nothing, and return a dict that predicts time, memory and disk.
        check: End by scoring the set beside a random subset of the same size.
        tensorboard: A folder for TensorBoard's loss curve.
    """
    data = described(data, label_column, group_column, split_column, classes)
    started = monotonic()
    (ipc, bytes), seed, seconds = parse_budget(ipc, bytes), require_whole("seed", seed, 0), parse_time(time)
    budget = parse_guarantee(epsilon, delta, _DELTA)
    if budget and ipc is None:  # Class sizes are private.
        ipc = DEFAULT_IPC
    if callable(output) and ipc is not None:
        output = output(ipc)
    overrides = gather_overrides(config, set, steps=steps, init=init, sampler=sampler, network=network)
    world = World.current()

    def claimed(wanted: PathLike) -> Path:
        return world.lead(lambda: claim_output(wanted, overwrite or dry_run, ".safetensors"))

    path = None if output is None or callable(output) else claimed(output)

    from boildown.api.checking import check_outcome, refuse_copied_test
    from boildown.api.planning import Request
    from boildown.api.private import PrivateRun
    from boildown.data.dataset import Data, Split
    from boildown.data.sizes import parse_size
    from boildown.engine import checkpoint
    from boildown.engine.rehearsal import rehearse
    from boildown.engine.run import run
    from boildown.pages.curves import to_tensorboard
    from boildown.sets.distilled import as_set
    from boildown.sets.merging import merge_sets

    wanted = parse_size(size)
    choices: dict[str, Any] = {"form": form, "preset": preset, "protocol": protocol, "boost": boost, "bytes": bytes}
    request = Request.of(ipc, method, overrides, seconds=seconds, seed=seed, device=device, **choices)
    earlier = None if memory is None else world.lead(lambda: as_set(memory))
    private = PrivateRun.of(request, *budget, earlier, path) if budget else None
    with ExitStack() as stack:
        stack.enter_context(request.hardware.without_tf32())

        def guard(path: Path | None) -> Path | None:
            if path and not dry_run:
                world.lead(lambda: stack.enter_context(checkpoint.sole_writer(path)))
                if request.method is None:
                    world.lead(lambda: checkpoint.refuse_unfinished(path))
            return path

        def read() -> Data:
            nonlocal request
            request, found = request.read(data, wanted, test, earlier)
            return found

        guard(path)
        real = private.read(read) if private else read()
        path = guard(claimed(output(request.ipc or 0))) if callable(output) else path
        if real and not isinstance(data, Data):
            log.info("Read %s.", real.describe())
        if real and check and not earlier:
            refuse_copied_test(real)
        request = private.without_data() if private and not real else request
        planner = partial(request.plan, memory=earlier, growing=growing)
        source = private.stand_in(real, planner, dry_run) if private else real
        assert source is not None
        plan = planner(source)
        log.info("Making a set for the %s protocol, on %s.", plan.task.protocol.name, plan.task.hardware.describe())
        if dry_run:
            spent = monotonic() - started + (private.seconds_ahead if private else 0)
            return shown(DryRun, rehearse(plan, source, path, spent))
        if tensorboard is not None and world.leads:
            stack.enter_context(to_tensorboard(tensorboard))
        outcome = run(plan, source, started, path)
        if private:
            private.seal(outcome.small)
        small = merge_sets([earlier, outcome.small]) if earlier else outcome.small
        grid = path and world.lead(lambda: _save(small, path, overwrite))
    if small.indices is not None and not isinstance(data, Data):  # Count in the caller's rows, before the hold-out.
        rows = source.train.part.rows[small.indices.numpy()]
        small.indices = small.indices.new_tensor(data.part.rows.searchsorted(rows) if isinstance(data, Split) else rows)
    summary = {
        "path": path and str(path),
        "protocol": small.protocol.name,
        "steps": outcome.steps,
        "seconds": monotonic() - started,
        "seconds_per_step": outcome.seconds_per_step,
        "examples": len(small),
        "stored_values": small.stored_values,
        "near_copies_moved": outcome.copies_removed,
        "grid": grid,
        "privacy": small.privacy,
    }
    if outcome.seconds_per_step and world.leads:
        remember("pace", small, outcome.seconds_per_step)
    if check and earlier:
        log.info("There is no check, as the earlier classes' data is not at hand. Use evaluate.")
    real = private.for_check(real) if private and check else real
    with request.hardware.without_tf32():
        found = check_outcome(outcome, real, plan.task) if real and check and not earlier else None
    small.summary = shown(Summary, summary | {"check": found and shown(Check, found)})
    return small


def _save(small: DistilledSet, path: Path, overwrite: bool) -> str:
    """The set comes last, so that a run which looks finished has its picture too. Returns the picture's path."""
    from boildown.engine import checkpoint
    from boildown.sets.grid import write_grid

    with checkpoint.resumable():
        grid = write_grid(small.grid(), path)
        small.save(path, overwrite=overwrite)
    checkpoint.forget(path)
    log.info("Saved %s.", path)
    return str(grid)
