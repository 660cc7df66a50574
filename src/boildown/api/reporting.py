"""`report`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from boildown.api import results
from boildown.api.evaluating import evaluate
from boildown.api.notes import recall
from boildown.core.display import public
from boildown.core.files import PathLike, claim_output, write_text
from boildown.data.options import ClassesOption, described
lazy from boildown.core.hardware import Hardware
lazy from boildown.core.protocol import named
lazy from boildown.core.task import NetworkFactory
lazy from boildown.data.dataset import Data
lazy from boildown.engine.starts import starts_again
lazy from boildown.evaluation.pairing import data_for
lazy from boildown.evaluation.sizes import SizeScores
lazy from boildown.networks.catalogue import resolve_networks
lazy from boildown.pages.reports import set_page
lazy from boildown.sets.distilled import DistilledSet, as_set


@public
def report(
    set: DistilledSet | PathLike,
    output: PathLike,
    *,
    data: Any = None,
    protocol: str | None = None,
    network: str | NetworkFactory | Sequence[str | NetworkFactory] | None = None,
    runs: int = 1,
    full_epochs: int | None = None,
    test: Any = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    classes: ClassesOption = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> results.Report:
    """Write one offline HTML page about a set. With `data` it is scored first, as by `evaluate`.

    The ceiling is one network trained on all the data for `full_epochs`. By default `plain` trains it as it
    would any set of that size. With 0 it is shown only if it is known already.

    If the set has been audited on this machine, the page has those findings too. A private set's page holds
    neither scores nor findings: they are only returned.
    """
    data = None if data is None else described(data, label_column, group_column, split_column, classes)

    small, path = as_set(set), claim_output(output, overwrite, ".html")
    evaluation: dict[str, Any] | None = None
    starts = None
    if data is not None:
        options: dict[str, Any] = {"protocol": protocol, "network": network, "runs": runs, "full_epochs": full_epochs}
        evaluation = dict(evaluate(small, data, test=test, seed=seed, device=device, **options))
        train = (real := data_for(small, data, test)).train
        if "pruning" in small.made_with:
            evaluation |= _by_size(small, real, network, seed, device, full_epochs != 0)
        starts, evaluation["training_counts"] = starts_again(small, train), [len(rows) for rows in train.members]
    with tempfile.TemporaryDirectory() as folder:
        small.save(saved := Path(folder, "set.safetensors"))
        file_bytes = saved.stat().st_size
    title = "A set" if small is set else Path(str(set)).name
    pace = recall("pace", small) or (run.time / run.steps if (run := small.run) and run.time and run.steps else None)
    audit = recall("audit", small)
    if small.privacy:  # The page is for sharing, and the guarantee does not cover what was found from the data since.
        page, verdict = set_page(small, title, file_bytes, None, None, None, None)
        verdict = (
            f"{evaluation['verdict']} The page leaves scores out, as the set is private." if evaluation else verdict
        )
    else:
        page, verdict = set_page(small, title, file_bytes, evaluation, starts, pace, audit)
    write_text(path, page)
    return results.shown(results.Report, {"path": str(path), "verdict": verdict, **(evaluation or {}), "audit": audit})


def _by_size(small: DistilledSet, data: Data, network: Any, seed: int, device: str, ceiling: bool) -> dict[str, Any]:
    names, factories = resolve_networks(network)
    protocol = small.protocol.with_network(names[0], named("plain", small.sizes)) if names else small.protocol
    scores = SizeScores(data, protocol, Hardware.detect(device), seed, factories)
    return {"sizes": scores.as_it_grew(small, ceiling), "sizes_full": scores.known_full()}
