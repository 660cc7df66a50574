"""`continual`."""

import logging
from functools import partial
from itertools import accumulate
from typing import Any

from boildown.api import results
from boildown.api.distilling import distill
from boildown.api.options import Overrides, gather_overrides, parse_time
from boildown.api.reading import read_for
from boildown.core.display import public
from boildown.core.errors import InputError, require_whole
from boildown.core.files import PathLike, claim_output, write_text
from boildown.data.options import ClassesOption, described
lazy from boildown.api.planning import Request
lazy from boildown.apps.continual import class_stages, follow_order, over_orders
lazy from boildown.core.contracts import Method
lazy from boildown.data.dataset import Data
lazy from boildown.data.sizes import SizeOption
lazy from boildown.evaluation.pairing import check_overlap
lazy from boildown.evaluation.scores import judge_runs
lazy from boildown.pages.reports import continual_page
lazy from boildown.sets.distilled import DistilledSet

log = logging.getLogger(__name__)
_BASELINES = ("random", "herding")


@public
def continual(
    data: Any,
    output: PathLike | None = None,
    *,
    stages: int = 5,
    ipc: int = 20,
    method: str | type[Method] | None = None,
    time: float | str | None = None,
    steps: int | None = None,
    orders: int = 3,
    preset: str = "fast",
    set: Overrides = None,
    protocol: str | None = None,
    runs: int = 1,
    epochs: int | None = None,
    size: SizeOption = None,
    test: Any = None,
    label_column: str | None = None,
    group_column: str | None = None,
    split_column: str | None = None,
    classes: ClassesOption = None,
    seed: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> results.Continual:
    """Learn classes in stages, keeping only a memory of `ipc` images for each, beside random and herding memories.

    Args:
        output: An HTML page for the plot.
        time: For each stage's distillation, as is `steps`.
        protocol: What the memories are made for and scored under. By default, as for `distill`.
        orders: How many class orders to average over.
        epochs: Train on each memory for this many passes, in place of the protocol's own length.
    """
    data = described(data, label_column, group_column, split_column, classes)
    stages, orders = require_whole("stages", stages, 1), require_whole("orders", orders, 1)
    runs, seed, ipc = require_whole("runs", runs, 1), require_whole("seed", seed, 0), require_whole("ipc", ipc, 1)
    epochs = None if epochs is None else require_whole("epochs", epochs, 1)
    path = None if output is None else claim_output(output, overwrite, ".html")

    overrides = gather_overrides(None, set, steps=steps)
    request = Request.of(
        ipc, method, overrides, seconds=parse_time(time), preset=preset, protocol=protocol, device=device, growing=True
    )
    protocol, maker = request.checked()
    source = read_for(protocol, data, size, test)
    if stages >= (count := len(source.classes)):
        raise InputError(f"{count} classes allow at most {count - 1} stages, as the first needs two. Lower --stages.")
    plans = [class_stages(len(source.classes), stages, (seed + order) % 2**32) for order in range(orders)]
    if any(frozenset(plan[0]).isdisjoint(source.test.labels.tolist()) for plan in plans):
        raise InputError("The first stage's classes have no test images. Pass --test DATA with every class in it.")
    check_overlap(source)

    def remember(options: dict[str, Any], new: Data, memory: DistilledSet | None, number: int) -> DistilledSet:
        options = options if memory else options | {"protocol": protocol}
        return distill(new, ipc=ipc, memory=memory, growing=True, seed=number, device=device, check=False, **options)

    chosen = {"method": method, "time": time, "preset": preset, "set": overrides}
    memories = {maker.name: partial(remember, chosen)}
    memories |= {name: partial(remember, {"method": name}) for name in _BASELINES if name not in memories}
    log.info("Learning in %d stages, on %s.", stages, request.hardware.describe())
    curves = []
    for order, plan in enumerate(plans):
        log.info("Class order %d of %d.", order + 1, orders)
        curves.append(follow_order(source, plan, memories, runs, request.hardware, seed + order, epochs))
    scores = {name: over_orders([curve[name] for curve in curves]) for name in memories}
    rows = [
        {"classes": count, **scores[maker.name][i], **{name: scores[name][i] for name in _BASELINES}}
        for i, count in enumerate(accumulate(map(len, plans[0])))
    ]
    ours, random = (score | {"mean": score["accuracy"], "runs": orders} for score in (rows[-1], rows[-1]["random"]))
    result = {
        "path": path and str(path),
        **judge_runs(ours, random, [random], source.test, f"The final {maker.name} memory"),
        "method": maker.name,
        "ipc": ipc,
        "protocol": protocol,
        "epochs": epochs,
        "stages": rows,
        "orders": [[[source.classes[c] for c in stage] for stage in plan] for plan in plans],
    }
    if path:
        write_text(path, continual_page(result, scores))
    return results.shown(results.Continual, result)
