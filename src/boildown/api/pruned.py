"""What `prune` does with its picks: write them, score them, and say what they are worth."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from boildown.api.distilling import save_with_grid
from boildown.core.errors import InputError
from boildown.core.task import Task
from boildown.core.verdict import short_name
from boildown.data.dataset import Data, Split
from boildown.data.originals import originals
from boildown.evaluation.pairing import check_overlap
from boildown.evaluation.scoring import SoftLabels
from boildown.evaluation.sizes import SizeScores, size_matching
from boildown.sets import exports
from boildown.sets.distilled import DistilledSet
from boildown.training.teacher import Teacher

log = logging.getLogger(__name__)


def write_picks(small: DistilledSet, source: Any, picked: Split, path: Path, overwrite: bool) -> None:
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix == ".safetensors":
        save_with_grid(small, path, overwrite)
    elif suffix == ".csv":
        exports.write_list(small, picked.part, path)
    else:
        exports.write_folders(small, path, originals(source, picked.part, picked.pixel_range))


def checked(small: DistilledSet, data: Data, task: Task, teacher: Teacher, ceiling: bool) -> dict[str, Any] | None:
    """Scores on the test split. All the data is trained on only for a `ceiling`, or where that takes seconds."""
    if not len(data.test):
        log.warning("There is no check, as the classes have too few different pictures to hold any out.")
        return None
    try:
        check_overlap(data)
    except InputError as error:
        log.warning("There is no check. %s", error)
        return None
    scores, size = SizeScores(data, small.protocol, task.hardware, task.seed, task.factories), len(small)
    soft = None if small.soft_labels is None else SoftLabels(teacher.fingerprint, teacher.soft_labels)
    random: list[tuple[int, SoftLabels | None]] = [(size, None), (min(2 * size, len(data.train)), None)]
    random += [(size, soft)] if soft else []
    accuracy, hard, *others = scores.of([small], random, ceiling or teacher.learners.are_heads)
    full = scores.known_full()
    curve = scores.random_until(size, accuracy, full)
    return {
        "protocol": small.protocol.name,
        "networks": [protocol.recipe.network for protocol in scores.protocols],
        "mirrored": small.protocol.recipe.flip,
        "test_images": len(data.test),
        "judged_by": scores.measure,
        "accuracy": accuracy,
        "random": hard,
        "soft_random": others[-1] if soft else None,
        "full": full,
        "kept": accuracy / full if full else None,
        "random_sizes": [{"examples": count, "accuracy": reached} for count, reached in curve.items()],
        "random_needed": size_matching(curve, accuracy),
    }


def verdict_on(summary: Mapping[str, Any], shortfall: str | None) -> str:
    size, total, check = summary["examples"], summary["training_images"], summary["check"]
    said = [f"These are {size:,} real images, {size / total:.1%} of the {total:,} for training."]
    if "keep" in summary:
        goal, kept = f"{100 * summary['keep']:g}%", f"{summary['kept']:.1%}"
        if shortfall:
            said.append(f"Keeping {goal} cannot be promised, as {shortfall}. These kept {kept} on validation images.")
        else:
            said.append(f"On validation images they keep {kept} of the whole data's accuracy, where {goal} was asked.")
    if check:
        networks = " and ".join(map(short_name, check["networks"]))
        kind = " balanced accuracy" if check["judged_by"] == "balanced" else ""
        share = (
            f", which is {check['kept']:.1%} of the {check['full']:.1%} that all the data gives"
            if check["full"]
            else ""
        )
        said.append(f"On the test split, with {networks}, they score {check['accuracy']:.1%}{kind}{share}.")
        said.append(_beside_random(size, check))
    return " ".join(said)


def _beside_random(size: int, check: Mapping[str, Any]) -> str:
    needed, most = check["random_needed"], check["random_sizes"][-1]["examples"]
    sentence = f"As many random images score {check['random']:.1%}"
    if check["soft_random"] is not None:
        sentence += f", or {check['soft_random']:.1%} with soft labels"
    if needed is None:
        return f"{sentence}, and even {most:,} with hard labels score less than the picks."
    if check["random"] >= check["accuracy"]:
        return f"{sentence}, so they do as well."
    return f"{sentence}. It takes about {needed:,} with hard labels to do as well."
