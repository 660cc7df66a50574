"""`audit`."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boildown.api.distilling import distill
from boildown.api.notes import remember
from boildown.core.errors import InputError, require_whole
from boildown.core.files import PathLike, claim_output, write_text

if TYPE_CHECKING:
    from boildown.data.dataset import Data
    from boildown.sets.distilled import DistilledSet

_LEAST_LIRA_RUNS = 6  # Each example then has two other runs on either side.


def audit(
    set: DistilledSet | PathLike,
    data: Any,
    output: PathLike | None = None,
    *,
    protocol: str | None = None,
    lira: int = 0,
    test: Any = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Look for what a set gives away about its training images. Finding nothing proves nothing.

    Args:
        data: Its training split gives the members, and its test split the non-members.
        output: An HTML page with each image beside its nearest member. It shows real images, so keep it to yourself.
        protocol: How the attacked network is trained. By default as the set's own, abridged if that is slow.
        lira: Also repeat the whole pipeline this many times, on halves of the members. 16 or more is usual.
    """
    seed, lira = require_whole("seed", seed, 0), require_whole("lira", lira, 0)
    if lira and (lira < _LEAST_LIRA_RUNS or lira % 2):
        raise InputError(f"lira must be an even number of runs, at least {_LEAST_LIRA_RUNS}, not {lira}. Try 16.")
    path = None if output is None else claim_output(output, overwrite, ".html")

    from boildown.apps import lira as thorough
    from boildown.apps.audit import Audit, conclusion
    from boildown.core.hardware import Hardware
    from boildown.evaluation.pairing import data_for
    from boildown.evaluation.protocols import protocol_for
    from boildown.evaluation.scoring import Scorer
    from boildown.pages.reports import audit_page
    from boildown.sets.distilled import as_set

    small, hardware = as_set(set), Hardware.detect(device)
    training = protocol_for(protocol, small) if protocol else small.protocol.abridged(len(small))
    pipeline = _pipeline(small, device) if lira else None
    scorer = Scorer.of(data_for(small, data, test), training, hardware, seed, {})
    auditor = Audit(scorer, training, len(small))
    shadows = thorough.lira(scorer, training, pipeline, lira) if pipeline else None
    result, pairs = auditor.of_set(small)
    if shadows:
        result["attacks"]["lira"] = shadows["members"]
        if result["starting_points"] and shadows["starting_points"]:
            result["starting_points"]["attacks"]["lira"] = shadows["starting_points"]
    result |= {"protocol": training.name, "lira_runs": lira, "controls": auditor.controls()}
    result["verdict"] = conclusion(result)
    if scorer.data.train.fingerprint in small.origin.fingerprints:  # Findings on other data would mislead a report.
        remember("audit", small, result)
    if path:
        write_text(path, audit_page("A set" if small is set else Path(str(set)).name, result, pairs, small.pixel_range))
    return result | {"path": path and str(path)}


def _pipeline(small: DistilledSet, device: str) -> Callable[[Data, int], DistilledSet]:
    """The run that made a set, for other data and another seed. No name in a file is ever imported."""
    if not (run := small.run) or run.needs_own_code:
        raise InputError(
            "LiRA repeats the run that made the set, which it can do only for one run of a built-in method and "
            "network. Leave --lira out."
        )
    options, settings = run.options(), run.settings | {"steps": run.steps}
    del options["seed"]
    options |= {"set": settings, "growing": run.growing, "device": device, "check": False}
    return lambda data, seed: distill(data, seed=seed, **options)
