"""`audit`."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from boildown.api import results
from boildown.api.distilling import distill
from boildown.api.notes import recall, remember
from boildown.core.display import public
from boildown.core.errors import InputError, require_whole
from boildown.core.files import PathLike, claim_output, write_text
from boildown.core.findings import are_members, conclusion
from boildown.data.options import ClassesOption, described
lazy from boildown.apps import lira as thorough
lazy from boildown.apps.audit import Audit
lazy from boildown.core.hardware import Hardware
lazy from boildown.core.protocol import named
lazy from boildown.core.task import NetworkFactory
lazy from boildown.data.dataset import Data
lazy from boildown.evaluation.pairing import data_for
lazy from boildown.evaluation.protocols import protocol_for
lazy from boildown.evaluation.scoring import Scorer
lazy from boildown.inits import REAL_STARTS
lazy from boildown.networks.catalogue import resolve_network
lazy from boildown.pages.reports import audit_page
lazy from boildown.sets.distilled import DistilledSet, as_set

log = logging.getLogger(__name__)
_LEAST_LIRA_RUNS = 6  # Each example then has two other runs on either side.


@public
def audit(
    set: DistilledSet | PathLike,
    data: Any,
    output: PathLike | None = None,
    *,
    protocol: str | None = None,
    network: str | NetworkFactory | None = None,
    lira: int = 0,
    test: Any = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    classes: ClassesOption = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> results.Audit:
    """Look for what a set gives away about its training images. Finding nothing proves nothing.

    Returns `leak`, `near_copies`, `attacks`, a `verdict`, and `advice` on what to do next.

    Args:
        data: Its training split gives the members, and its test split the non-members.
        output: An HTML page with each image beside its nearest member. It shows real images, so keep it to yourself.
        protocol: How the attacked network is trained. By default as the set's own, abridged if that is slow.
        network: The network to attack. A set made for your own network or a backbone's folder needs it again.
        lira: Also repeat the whole pipeline this many times, on halves of the members. 16 or more is usual.
    """
    data = described(data, label_column, group_column, split_column, classes)
    seed, lira = require_whole("seed", seed, 0), require_whole("lira", lira, 0)
    if lira and (lira < _LEAST_LIRA_RUNS or lira % 2):
        raise InputError(f"lira must be an even number of runs, at least {_LEAST_LIRA_RUNS}, not {lira}. Try 16.")
    path = None if output is None else claim_output(output, overwrite, ".html")

    small, hardware = as_set(set), Hardware.detect(device)
    log.info("Auditing on %s.", hardware.describe())
    training = protocol_for(protocol, small) if protocol else small.protocol.abridged(len(small))
    factories: dict[str, NetworkFactory] = {}
    if network is not None:
        name, factories = resolve_network(network)
        training = training.with_network(name, named("quick", small.sizes))
    pipeline = _pipeline(small, device) if lira else None
    scorer = Scorer.of(data_for(small, data, test), training, hardware, seed, factories)
    auditor = Audit(small, scorer, training)
    result, pairs = auditor.of_set()
    if pipeline:
        shadows = thorough.lira(scorer, training, pipeline, lira)
        result["attacks"]["lira"] = shadows["members"]
        if result["starting_points"] and "starting_points" in shadows:
            result["starting_points"]["attacks"]["lira"] = shadows["starting_points"]
    result |= {"protocol": training.name, "lira_runs": lira, "controls": auditor.controls()}
    result |= conclusion(result)
    result["other_findings"] = _keep_for_the_report(small, result)
    if path:
        write_text(path, audit_page("A set" if small is set else Path(str(set)).name, result, pairs, small.pixel_range))
    return results.shown(results.Audit, result | {"path": path and str(path)})


def _keep_for_the_report(small: DistilledSet, result: dict[str, Any]) -> list[str]:
    """Return what earlier audits found and this one did not. No audit takes a finding out of the report."""
    before = recall("audit", small) or {}
    known = dict.fromkeys([*before.get("findings", []), *before.get("other_findings", []), *result["findings"]])
    # On other data, only a copy says something about the set.
    if are_members(result["own_members"], result["training_images"]) or result["near_copies"]:
        shown = before if before.get("leak") and not result["leak"] else result
        others = [finding for finding in known if finding not in shown["findings"]]
        remember("audit", small, shown | {"other_findings": others})
    if earlier := [finding for finding in known if finding not in result["findings"]]:
        log.warning("An earlier audit of this set found: %s. The report keeps that.", "; ".join(earlier))
    return earlier


def _pipeline(small: DistilledSet, device: str) -> Callable[[Data, int], DistilledSet]:
    """The run that made a set, for other data and another seed. No name in a file is ever imported."""
    if not (run := small.run) or run.needs_own_code:
        raise InputError(
            "LiRA repeats the run that made the set, which it can do only for one run of a built-in method and "
            "network. Leave --lira out."
        )
    options, settings = run.options(), {key: run.settings[key] for key in run.changed}
    if run.time and not run.steps:  # A private set does not say how many it took.
        options["time"] = run.time
    elif run.method not in REAL_STARTS:  # A selector takes none.
        settings["steps"] = run.steps
    del options["seed"]
    options |= {"set": settings, "growing": run.growing, "device": device, "check": False}
    options |= {key: small.privacy[key] for key in ("epsilon", "delta")} if small.privacy else {}
    return lambda data, seed: distill(data, seed=seed, **options)
