"""`prune`."""

import logging
import math
from contextlib import ExitStack
from pathlib import Path
from time import monotonic
from typing import Any

from boildown.api.options import parse_share, parse_time
from boildown.api.results import shown
from boildown.core.display import public
from boildown.core.errors import InputError, require_whole
from boildown.core.files import PathLike, claim_output
from boildown.core.summary import Summary
from boildown.data.options import ClassesOption, described
lazy from boildown.api.checking import refuse_copied_test
lazy from boildown.api.planning import Request
lazy from boildown.api.pruned import checked, verdict_on, write_picks
lazy from boildown.core.task import NetworkFactory
lazy from boildown.data.dataset import Data
lazy from boildown.data.originals import require_originals
lazy from boildown.data.sizes import SizeOption, parse_size
lazy from boildown.engine import checkpoint
lazy from boildown.engine.checkpoint import Checkpoint
lazy from boildown.engine.ending import Ending
lazy from boildown.engine.grow import TEACHER_SHARE, Grower, weighted
lazy from boildown.engine.plan import Plan, Source
lazy from boildown.engine.pruning import Pruning, Search, record_of, with_validation
lazy from boildown.engine.selecting import draft_of
lazy from boildown.sets.distilled import DistilledSet
lazy from boildown.training.teacher import Teacher, learners_for

log = logging.getLogger(__name__)

_DEFAULT_KEEP = 0.95
_FILE_TYPES = (".safetensors", ".csv")


@public
def prune(
    data: Any,
    output: PathLike | None = None,
    *,
    keep: float | str | None = None,
    ipc: int | None = None,
    soft_labels: bool = False,
    network: str | NetworkFactory | None = None,
    protocol: str | None = None,
    flip: bool | None = None,
    time: float | str | None = None,
    size: SizeOption = None,
    test: Any = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    classes: ClassesOption = None,
    seed: int = 0,
    device: str = "auto",
    check: bool = True,
    overwrite: bool = False,
) -> DistilledSet:
    """Pick the fewest real images that keep a share of the whole data's accuracy.

    Returns them as a set. Its `indices` are their rows, and its `summary` holds what the command prints.

    Args:
        output: A .safetensors set, a .csv list, or a new folder for the original files. With it, a run resumes.
        keep: The share, as 0.95 or "95%", which is the default.
        ipc: A size instead, in images for each class on average.
        soft_labels: Give each image one fixed row of a teacher's probabilities.
        network: The network to pick for. By default `vgg`, or pretrained models for photos.
        protocol: `plain` or `pretrained`. By default the latter for photos.
        time: Seconds, or text such as "5m", for everything up to the saved output.
        check: End by scoring the picks on the test split, beside random images.
    """
    started, seconds = monotonic(), parse_time(time)
    data = described(data, label_column, group_column, split_column, classes)
    if keep is not None and ipc is not None:
        raise InputError("--keep and --ipc both set the size. Give one of them.")
    share = None if ipc is not None else _DEFAULT_KEEP if keep is None else parse_share(keep)
    if protocol not in (None, "plain", "pretrained"):
        raise InputError(f"Real images are picked for plain or pretrained, not {protocol!r}. Leave --protocol out.")
    path = None if output is None else _claimed(output, overwrite)

    if path and (path.is_dir() or path.suffix.lower() not in _FILE_TYPES):
        require_originals(data)
    options: dict[str, Any] = {"seconds": seconds, "flip": flip, "soft_labels": soft_labels, "protocol": protocol}
    options |= {"seed": require_whole("seed", seed, 0), "device": device}
    wanted = 1 if ipc is None else require_whole("ipc", ipc, 1)
    request = Request.of(wanted, "grow", {} if network is None else {"network": network}, **options)
    if "," in (request.choices.network or "") and not request.factories:
        raise InputError("prune picks for one small network. Name a single --network.")
    with ExitStack() as stack:
        stack.enter_context(request.hardware.without_tf32())
        if path:
            stack.enter_context(checkpoint.sole_writer(path))
        request, real = request.read(data, parse_size(size), test)
        if not isinstance(data, Data):
            log.info("Read %s.", real.describe())
        if check:
            refuse_copied_test(real)
        plan = request.plan(real)
        log.info(
            "Picking real images for the %s protocol, on %s.", plan.task.protocol.name, plan.task.hardware.describe()
        )
        pruning, teacher = _searched(plan, real, share, started + (seconds or math.inf), path)
        small = _as_set(plan, real, pruning, teacher, share)
        if path:
            write_picks(small, data, real.train.subset(pruning.picks), path, overwrite)
            checkpoint.forget(path)
        summary: dict[str, Any] = {
            "path": path and str(path),
            "protocol": small.protocol.name,
            "seconds": monotonic() - started,
            "examples": len(small),
            "training_images": len(real.train),
            "per_class": dict(zip(small.classes, small.labels.bincount().tolist(), strict=True)),
            "real": True,
        }
        if share is not None:
            summary |= {"keep": share, "kept": pruning.kept, "reached": not pruning.shortfall}
        summary["check"] = checked(small, real, plan.task, teacher, share is not None) if check else None
    small.summary = shown(Summary, summary | {"verdict": verdict_on(summary, pruning.shortfall)})
    if not isinstance(data, Data):
        small.indices = pruning.picks.new_tensor(real.train.part.source_rows()[pruning.picks.numpy()])
    return small


def _claimed(output: PathLike, overwrite: bool) -> Path:
    path = Path(output).expanduser().absolute() if Path(output).name in ("", "..") else Path(output).expanduser()
    if not path.is_dir() and path.suffix.lower() not in _FILE_TYPES and (path.is_file() or path.suffix[1:2].isalpha()):
        raise InputError(f"Cannot write picks to {path}. Name a .safetensors set, a .csv list or a new folder.")
    return claim_output(path, overwrite)


def _searched(
    plan: Plan[Any], data: Data, keep: float | None, deadline: float, output: Path | None
) -> tuple[Pruning, Teacher]:
    """The picks count in the training split."""
    task, train = plan.task, data.train
    identity = plan.record().options() | {"keep": keep, "network": task.protocol.recipe.network}
    identity |= {"time": plan.choices.seconds, "data": train.fingerprint, "size": list(data.shape)}
    checkpoint = Checkpoint(output, identity) if output else None
    if checkpoint:
        checkpoint.read()  # Another run's is refused before the wait.
    if keep is not None:
        candidates, validation = with_validation(data)
        if not len(validation):
            raise InputError("There are too few different pictures to set any aside for --keep. Give --ipc instead.")
        train = train.subset(candidates)
    allowed = None if deadline == math.inf else TEACHER_SHARE * (deadline - monotonic())
    teacher = Teacher(learners_for(train, task), task.examples if keep is None else None, allowed)
    search = Search(Grower(teacher, plan.choices.soft_labels), checkpoint, deadline)
    if keep is None:
        return search.to_size(task.examples), teacher
    pruning = search.to_share(keep, validation)
    pruning.picks = candidates[pruning.picks]
    return pruning, teacher


def _as_set(plan: Plan[Any], data: Data, pruning: Pruning, teacher: Teacher, keep: float | None) -> DistilledSet:
    ending = Ending(plan, Source(data, monotonic()), teacher if plan.choices.soft_labels else None)
    small, _ = ending.finish(draft_of(weighted(pruning.picks, data.train), data.train, plan.task), 0)
    kept = {key: small.made_with[key] for key in ("protocol", "seed", "source_bytes")}
    ipc = math.ceil(len(small) / len(small.classes))
    small.made_with = kept | {"method": "prune", "ipc": ipc, "pruning": record_of(pruning, keep)}
    return small
