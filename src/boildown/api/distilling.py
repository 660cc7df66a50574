"""`distill`."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any, Literal, TypedDict, Unpack, overload

from boildown.api.notes import remember
from boildown.api.options import DEFAULT_IPC, Overrides, gather_overrides, parse_budget, parse_time
from boildown.api.results import DryRun, shown
from boildown.core.display import public
from boildown.core.errors import InputError, first_few, require_whole
from boildown.core.files import PathLike, claim_output
from boildown.core.guarantee import USUAL_DELTA, parse_guarantee
from boildown.core.summary import Check, Summary
from boildown.core.world import World
from boildown.data.options import ClassesOption, described, undescribed
from boildown.data.sizes import SizeOption, parse_size
lazy from boildown.api.checking import check_outcome, refuse_copied_test
lazy from boildown.api.planning import Request
lazy from boildown.api.private import PrivateRun
lazy from boildown.api.release_files import ReleaseFiles
lazy from boildown.api.resizing import classes_to_resize, resized
lazy from boildown.core.contracts import Method
lazy from boildown.core.past import Past
lazy from boildown.core.task import NetworkFactory
lazy from boildown.data.dataset import Data
lazy from boildown.engine import checkpoint
lazy from boildown.engine.checkpoint import sole_writer
lazy from boildown.engine.plan import Plan, Source
lazy from boildown.engine.run import Outcome, rehearse, run
lazy from boildown.pages.curves import to_tensorboard
lazy from boildown.sets.distilled import DistilledSet, as_set
lazy from boildown.sets.grid import write_grid

log = logging.getLogger(__name__)
Output = PathLike | Callable[[int], PathLike] | None
# A TypedDict evaluates its annotations, which would import torch. An alias waits.
type _Method = str | type[Method] | None
type _Network = str | NetworkFactory | None
type _Memory = DistilledSet | PathLike | None


class _Options(TypedDict, total=False):
    """Those of `distill`, for its overloads."""

    ipc: int | None
    bytes: int | str | None
    epsilon: float | None
    delta: float
    release: PathLike | Sequence[PathLike] | None
    disjoint: bool
    time: float | str | None
    steps: int | None
    method: _Method
    form: str
    init: str | None
    sampler: str | None
    boost: bool
    preset: str
    protocol: str | None
    network: _Network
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
    memory: _Memory
    growing: bool
    flip: bool | None
    soft_labels: bool
    check: bool
    tensorboard: PathLike | None
    overwrite: bool


@overload
def distill(
    data: Any = None, output: Output = None, *, dry_run: Literal[False] = False, **options: Unpack[_Options]
) -> DistilledSet: ...
@overload
def distill(
    data: Any = None, output: Output = None, *, dry_run: Literal[True], **options: Unpack[_Options]
) -> DryRun: ...
@overload
def distill(
    data: Any = None, output: Output = None, *, dry_run: bool, **options: Unpack[_Options]
) -> DistilledSet | DryRun: ...
@public
def distill(
    data: Any = None,
    output: Output = None,
    *,
    ipc: int | None = None,
    bytes: int | str | None = None,
    epsilon: float | None = None,
    delta: float = USUAL_DELTA,
    release: PathLike | Sequence[PathLike] | None = None,
    disjoint: bool = False,
    time: float | str | None = None,
    steps: int | None = None,
    method: str | type[Method] | None = None,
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
    flip: bool | None = None,
    soft_labels: bool = False,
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
        epsilon: Make the set (epsilon, delta)-differentially private. Each new release spends this much again.
        release: A file in which to keep the noisy release. If it exists, the set is made from it at no further cost,
            and `data` and `epsilon` may be left out. Several that exist are added together.
        disjoint: Declare that no person is behind two of the releases, or behind both the data and the memory.
        time: Seconds, or text such as "5m", for everything up to the saved file.
        steps: A fixed length instead, which makes the run repeatable.
        method: By default `frepo`, or `paint` for pretrained models and for a plain set of 40 or more a class.
        protocol: The training that the set is made for. By default `plain`, which is an ordinary loop on 8-bit files,
            or `pretrained` for photos larger than 128 px. Other methods than frepo, and the paper preset, default to
            their authors'.
        network: A network to make it for, in place of the protocol's own.
        set: Settings of the method and form, as a dict or as "KEY=VALUE" strings. They override `config`.
        memory: An earlier set, whose data is not needed. The result has `ipc` images, by default as many as it has,
            for each of its classes and the data's.
        growing: Make a set that more classes will join. A `memory` with other classes than the data implies it.
        flip: Whether training mirrors the images. By default it does if every class looks the same in a mirror.
        soft_labels: Give each image one fixed row of a teacher's probabilities.
        dry_run: Make nothing, and return a dict that predicts time, memory and disk.
        check: End by scoring the set beside a random subset of the same size.
        tensorboard: A folder for TensorBoard's loss curve.
    """
    started = monotonic()
    data = described(data, label_column, group_column, split_column, classes)
    (ipc, bytes), guarantee = parse_budget(ipc, bytes), parse_guarantee(epsilon, delta)
    is_private = bool(guarantee or release)
    if disjoint and not (is_private and (memory is not None or not isinstance(release, str | os.PathLike | None))):
        raise InputError("--disjoint is for several --release files, or for a private --memory. Leave it out.")
    if undescribed(data)[0] is None and not release:
        raise InputError("There is no data to distil. Give DATA, or a --release that exists.")
    settings = gather_overrides(config, set, steps=steps, init=init, sampler=sampler, network=network)
    options: dict[str, Any] = {"seed": require_whole("seed", seed, 0), "device": device, "protocol": protocol}
    options |= {"form": form, "preset": preset, "boost": boost, "seconds": parse_time(time), "bytes": bytes}
    options |= {"flip": flip, "soft_labels": soft_labels, "growing": growing, "private": is_private}
    options["disjoint"] = disjoint

    with _Output(output, overwrite, dry_run) as out:
        out.claim(ipc)

        wanted, earlier = parse_size(size), None if memory is None else out.world.lead(lambda: as_set(memory))
        request = Request.of(ipc, method, settings, memory=earlier, **options)
        out.enter_context(request.hardware.without_tf32())
        out.claim(request.ipc)  # A private run needs its path before it reads.
        private = PrivateRun(ReleaseFiles.of(guarantee, release, out.path)) if is_private else None
        request, real = (
            private.read(request, data, wanted, test, check) if private else request.read(data, wanted, test)
        )
        out.claim(request.ipc)
        if real:
            _say_what_was_read(real, data, ipc, request)
        if real and check and not earlier:
            refuse_copied_test(real)
        if private:
            source = private.source(request, real, started, dry_run)
        else:
            assert real
            source = Source(real, started)

        counts = source.origin and source.origin.counts
        plan = request.with_past(source.data, counts or source.data.corpus.counts("train")).plan(source.data)
        if plan.choices.past:
            _say_what_is_folded(plan.choices.past, source.data.classes)
        how = plan.task.protocol.name, plan.maker.name, plan.task.hardware.describe()
        log.info("Making a set for the %s protocol with %s, on %s.", *how)
        if dry_run:
            return shown(DryRun, rehearse(plan, source, out.path))
        if tensorboard is not None:
            out.enter_context(_loss_curve(plan, tensorboard))
        outcome = _run_to_size(plan, source, out.path)
        summary = _summary(outcome, out.path, out.save(outcome.small), monotonic() - started)
        summary |= {"spent": private.cost(real)} if private else {}
        found = _checked(outcome, plan, real) if check else None

    small = outcome.small
    small.summary = shown(Summary, summary | {"check": found and shown(Check, found)})
    if small.indices is not None and real and not _was_read(data):  # Count in the caller's rows, before the hold-out.
        small.indices = small.indices.new_tensor(real.train.part.source_rows()[small.indices.numpy()])
    return small


class _Output(ExitStack):
    """Where the set goes. It is claimed as soon as its name is known, and locked until the run ends."""

    def __init__(self, wanted: Output, overwrite: bool, dry_run: bool) -> None:
        super().__init__()
        self.wanted, self.overwrite, self.dry_run, self.world = wanted, overwrite, dry_run, World.current()
        self.path: Path | None = None

    def claim(self, ipc: int | None) -> None:
        wanted = (ipc and self.wanted(ipc)) if callable(self.wanted) else self.wanted
        if self.path or not wanted:
            return
        self.path = path = self.world.lead(lambda: claim_output(wanted, self.overwrite or self.dry_run, ".safetensors"))
        if not self.dry_run:
            self.world.lead(lambda: self.enter_context(sole_writer(path)))

    def save(self, small: DistilledSet) -> str | None:
        """Returns the path of the set's picture."""
        path = self.path
        return self.world.lead(lambda: save_with_grid(small, path, self.overwrite)) if path else None


def _was_read(data: Any) -> bool:
    return isinstance(data, Data)


def _say_what_was_read(real: Data, given: Any, asked: int | None, request: Request) -> None:
    if not _was_read(given):
        log.info("Read %s.", real.describe())
    if request.choices.memory is None and asked is None and request.ipc != DEFAULT_IPC:
        log.info("The classes are small, so each gets %d. --ipc sets another number of images.", request.ipc)


def _say_what_is_folded(past: Past, classes: list[str]) -> None:
    shared = past.counts.nonzero()[:, 0]
    names, share = first_few(classes[c] for c in shared.tolist()), 100 * float(past.shares[shared].mean())
    log.info("The memory has the classes %s too, and stands for %.0f%% of their real images.", names, share)


def _run_to_size(plan: Plan[Any], source: Source, output: Path | None) -> Outcome:
    """The run leaves alone the classes that only a memory has. If theirs is another size, they follow it."""
    memory, task, seconds = plan.choices.memory, plan.task, plan.choices.seconds
    if not memory or plan.budget or set(classes_to_resize(memory, task.ipc)) <= set(source.data.classes):
        return run(plan, source, output)
    outcome = run(plan, source._replace(time_share=source.time_share / 2), output)
    left = seconds and max(1e-3, source.started + source.time_share * seconds - monotonic())
    steps, device = plan.choices.settings.get("steps"), str(task.hardware.device)
    return replace(
        outcome,
        small=resized([outcome.small], task.ipc, steps, task.factories, seconds=left, seed=task.seed, device=device),
    )


def _loss_curve(plan: Plan[Any], folder: PathLike) -> AbstractContextManager[object]:
    if "steps" not in plan.settings.values():
        raise InputError(f"{plan.maker.name} takes no steps, so it has no loss to plot. Leave --tensorboard out.")
    return to_tensorboard(folder) if plan.task.hardware.world.leads else nullcontext()


def _summary(outcome: Outcome, path: Path | None, grid: str | None, seconds: float) -> dict[str, Any]:
    small = outcome.small
    if outcome.seconds_per_step and World.current().leads:
        remember("pace", small, outcome.seconds_per_step)
    return {
        "path": path and str(path),
        "protocol": small.protocol.name,
        "steps": outcome.steps,
        "seconds": seconds,
        "seconds_per_step": outcome.seconds_per_step,
        "examples": len(small),
        "stored_values": small.stored_values,
        "near_copies_moved": outcome.copies_removed,
        "grid": grid,
        "privacy": small.privacy,
        "real": small.real,
    }


def _checked(outcome: Outcome, plan: Plan[Any], real: Data | None) -> dict[str, Any] | None:
    if plan.choices.memory:
        log.info("There is no check, as the memory's data is not at hand. Use evaluate.")
        return None
    if real and plan.choices.private:
        real = PrivateRun.for_check(real)
    return check_outcome(outcome, real, plan.task) if real else None


def save_with_grid(small: DistilledSet, path: Path, overwrite: bool) -> str:
    """The set comes last, so that a run which looks finished has its picture too. Returns the picture's path."""
    with checkpoint.resumable():
        grid = write_grid(small.grid(), path)
        small.save(path, overwrite=overwrite)
    checkpoint.forget(path)
    log.info("Saved %s.", path)
    return str(grid)
